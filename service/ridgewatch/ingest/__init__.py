"""From bytes to a clean batch: one module for each source, and one validation for them all."""
