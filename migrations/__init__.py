"""Alembic's revisions, which the daemon applies as it starts.

`python -m ridgewatch.migrations "What changed"` drafts a revision from an edit of `store/tables.py`.
"""
