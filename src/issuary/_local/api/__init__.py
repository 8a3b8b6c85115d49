"""The endpoints of Scrapy Cloud's protocol, one file for each resource."""
