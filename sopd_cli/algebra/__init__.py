"""Pure functions on small arrays."""
