"""Runs inside the caller's transaction, which holds the lock that makes replicas migrate once."""

from alembic import context

from ridgewatch.store.tables import metadata

context.configure(context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
