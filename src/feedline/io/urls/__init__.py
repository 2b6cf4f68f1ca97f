"""Object storage, made to look like the folders and files that formats know."""
