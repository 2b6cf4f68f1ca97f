"""What is kept for each sample between epochs, and choosing what to keep."""
