"""Datasets of one image file for each sample: class folders, lists, and pairs with masks."""
