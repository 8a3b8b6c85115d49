{"url": "1", "price": 11}
{"url": "2", "price": 12}
{"url": "3", "price": 13}
{"url": "4", "price": 14}
{"url": "5", "price": 15}
