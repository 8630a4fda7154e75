"""scikit-learn, Feast and OpenLineage. Each needs its extra."""
