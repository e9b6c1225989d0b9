"""One reader per input format, and the result format."""
