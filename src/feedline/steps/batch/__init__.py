"""Steps over a whole batch."""
