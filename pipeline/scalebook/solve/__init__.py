"""Penalties and solvers. They take a problem and a penalty, and know nothing of scaling or configs."""
