"""Running a plan: the order of samples, workers, buffers and statistics."""
