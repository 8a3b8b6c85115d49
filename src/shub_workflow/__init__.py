"""Issuary: issuers and scripts for everything that follows a crawl."""
