"""Apply an artifact, row by row. Nothing here learns from the rows that it is given."""
