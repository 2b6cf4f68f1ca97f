"""What `io` keeps in the cache folder: indexes, unpacked copies and downloaded ranges."""
