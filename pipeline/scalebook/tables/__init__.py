"""Tables in a lake or a database: their partitions, their rows, and one atomic change."""
