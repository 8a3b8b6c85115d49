"""Rounds: what each source's crawl has brought so far, and the reports of earlier ones."""
