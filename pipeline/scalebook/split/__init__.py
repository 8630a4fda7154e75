"""A batch to labels: train, validation or production."""
