"""What is kept for each sample between epochs."""
