"""A file or a folder for each way of storing a dataset."""
