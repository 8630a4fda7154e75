"""Questions about the training rows, answered with Polars."""
