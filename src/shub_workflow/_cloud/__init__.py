"""The only caller of Scrapy Cloud. The official client takes a while to import, so that waits for its first use."""
