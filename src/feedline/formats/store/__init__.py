"""Reads a store. `feedline.store` writes one."""
