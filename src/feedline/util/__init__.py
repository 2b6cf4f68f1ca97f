"""Small helpers that any module may use."""
