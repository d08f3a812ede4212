"""A segment as the API, the metrics and the pages show it."""
