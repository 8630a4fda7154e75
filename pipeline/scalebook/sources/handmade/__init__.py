"""Find the table in a file that a person made."""
