"""Bytes from any path or URL: listing, reading, reading ahead, retries and the cache folder."""
