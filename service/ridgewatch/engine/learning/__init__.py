"""Fits what is normal, from rows that no incident has touched."""
