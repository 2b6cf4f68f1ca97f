"""The steps of a pipeline, a file for each step or close family."""
