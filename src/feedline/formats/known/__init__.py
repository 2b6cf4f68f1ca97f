"""Well-known datasets that no general rule opens. Each is known by a file of its own."""
