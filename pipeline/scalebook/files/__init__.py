"""Where bytes live, and how they are found, digested and published."""
