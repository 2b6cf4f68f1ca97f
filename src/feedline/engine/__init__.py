"""Makes batches in four stages: read, plan, run and deliver."""
