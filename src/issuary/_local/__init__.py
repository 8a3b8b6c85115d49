"""The local cloud: a job runner for one Scrapy project, behind a server that speaks Scrapy Cloud's protocol."""
