"""The store: immutable artifacts, and a hash-chained ledger of what was done with them."""
