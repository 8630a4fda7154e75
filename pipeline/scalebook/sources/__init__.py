"""Where rows come from: partitions, and the parts that they are stored in."""
