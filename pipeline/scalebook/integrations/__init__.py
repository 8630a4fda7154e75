"""scikit-learn and Feast."""
