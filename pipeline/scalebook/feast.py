"""A Feast on-demand feature view. Feast's registries call `serve` under this path."""

from scalebook.integrations.feast import scaled_view, serve

__all__ = ["scaled_view", "serve"]
