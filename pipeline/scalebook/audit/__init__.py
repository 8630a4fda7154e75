"""The questions that an auditor asks of a store, and promotions."""
