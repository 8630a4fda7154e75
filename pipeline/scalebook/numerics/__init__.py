"""Mergeable summaries of numbers, which know nothing of features."""
