"""The primitives that steps lower to, as plain data. Each has a class of its name in native/ops."""
