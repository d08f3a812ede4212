"""The raw columns that every source gives, and their one validation."""
