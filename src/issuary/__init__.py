"""Issuary: everything that follows a crawl."""
