"""What a feature is: typed inputs, and an expression over a closed set of nodes."""
