"""Making batches in worker processes on this machine, for steps that hold the GIL."""
