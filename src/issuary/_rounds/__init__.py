"""Rounds and their policies: known records, keeping the best, changes, and the judge of a crawl."""
