"""Looking a dataset over: what it holds, and which of its samples are bad."""
