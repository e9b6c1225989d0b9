"""One module per suite. Each defines `SUITE`, and its name is the suite's name."""
