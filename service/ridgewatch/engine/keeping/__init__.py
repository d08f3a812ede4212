"""Which segments are watched, and what is stored of them and when."""
