"""Which samples a rank gets in which order, and how far it has come."""
