"""Each model plans its stages and returns a result."""
