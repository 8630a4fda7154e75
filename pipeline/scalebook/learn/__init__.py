"""Learn a design, and a model, from the training rows."""
