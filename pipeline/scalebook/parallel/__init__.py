"""Tasks in order, on threads or on a cluster."""
