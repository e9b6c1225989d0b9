"""The only code that touches tensor entries."""
