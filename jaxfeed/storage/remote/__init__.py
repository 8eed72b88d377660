"""Datasets in an object store or behind a web server, and the cache for them."""
