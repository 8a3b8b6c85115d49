{"url": "10", "price": 20}
{"url": "11", "price": 21}
{"url": "12", "price": 22}
{"url": "13", "price": 23}
{"url": "14", "price": 24}
