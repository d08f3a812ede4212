"""Says what changed."""
