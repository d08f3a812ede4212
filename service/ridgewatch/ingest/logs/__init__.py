"""Request logs on disk, for `init`, `replay` and `backfill`."""
