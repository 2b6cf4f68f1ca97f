"""CSV and TSV files that list images and their labels."""
