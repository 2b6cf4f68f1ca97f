"""The memory of a batch, and putting its fields together."""
