"""WebDataset tars, and the metadata that lies in them or beside them."""
