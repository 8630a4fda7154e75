"""The artifact as a value: its table, its manifest, its id and its file."""
