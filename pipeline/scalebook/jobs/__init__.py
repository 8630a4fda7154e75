"""Whole jobs: read, do the work, record it in the ledger, and only then publish."""
