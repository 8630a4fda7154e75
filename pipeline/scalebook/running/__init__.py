"""What the verbs share while they run: the job, its delivery, and its entry in the ledger."""
