"""Steps that move pixels."""
