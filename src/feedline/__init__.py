"""feedline turns stored images into training batches."""
