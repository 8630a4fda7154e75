"""Read, apply and judge partitions."""
