"""Learn constants, and a model, from the training rows in one pass."""
