"""All calls to Scrapy Cloud. The official client, python-scrapinghub, is slow to import, so that is done late."""
