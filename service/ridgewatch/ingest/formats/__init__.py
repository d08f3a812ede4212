"""JSON and CSV, whether posted or in a file."""
