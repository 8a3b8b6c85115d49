{"url": "0", "price": 10}
{"url": "1", "price": 11}
{"url": "2", "price": 12}
