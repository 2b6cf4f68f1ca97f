"""Writing stores: ordered, complete and atomic."""
