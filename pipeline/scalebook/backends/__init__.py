"""A design run on frames, on records, as SQL and in a workbook."""
