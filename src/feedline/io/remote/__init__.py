"""Requests to object storage and servers: credentials, retries and reading ahead."""
