"""One reader behind every command: files or frames in, checked batches of values out."""
