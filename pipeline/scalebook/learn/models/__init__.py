"""The solvers, which see the features standardized and know nothing of their steps."""
