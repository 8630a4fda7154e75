"""Where rows go: what is issued, the plan for a delivery, staging and committing."""
