"""Decides which format a path holds, and which of its files belong to a split."""
