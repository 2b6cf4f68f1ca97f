"""Zip and tar archives as folders, whose members are read where they lie."""
