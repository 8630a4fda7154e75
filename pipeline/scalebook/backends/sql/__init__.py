"""A SELECT that scales, or predicts, inside a database. A value that the design refuses gives NULL."""
