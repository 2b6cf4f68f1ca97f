"""What the formats that pack many samples into one file have in common."""
