{"url": 7.0, "price": 1}
{"url": 8, "price": 1}
{"url": "9.0", "price": 1}
