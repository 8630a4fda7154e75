"""Where rows come from: partitions, the parts that they are stored in, and their typed batches."""
