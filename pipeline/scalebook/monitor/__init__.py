"""Compare a batch with the training rows: the gate for broken batches, and the measures of drift."""
