"""Inputs become jobs, and jobs run on workers: signals, resuming and resources."""
