"""The format of a store, which `feedline.store` writes and `sources.stores` reads."""
