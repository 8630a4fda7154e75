"""Draft a config from a file that nothing is known about."""
