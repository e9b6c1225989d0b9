"""What a fitted model means: diagnostics, rank choice, comparison and plots."""
