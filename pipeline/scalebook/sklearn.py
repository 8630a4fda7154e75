"""scikit-learn transformers."""

from scalebook.integrations.sklearn import ScalebookScaler, StoredScaler

__all__ = ["ScalebookScaler", "StoredScaler"]
