"""The cache folder, and what `io` keeps in it: indexes, copies of whole files, and downloads."""
