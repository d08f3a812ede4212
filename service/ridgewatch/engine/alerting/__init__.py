"""Opens, escalates and ends incidents."""
