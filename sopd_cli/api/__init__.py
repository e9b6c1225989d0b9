"""The Python interface. The commands call the same functions."""
