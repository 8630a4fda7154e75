"""The steps that prepare a column. Each asks about the training rows, and gives nodes."""
