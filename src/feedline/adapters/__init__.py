"""Wrappers for trainers that do not take a plain iterable. Each module imports its framework."""
