"""A file for each kind of storage, since each tells an object's version in its own way."""
