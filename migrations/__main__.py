"""Draft a revision from the difference between the tables and the last revision."""

import sys

from alembic import command
from sqlalchemy import create_engine

from ridgewatch.store.database import migrations

with create_engine("sqlite://").begin() as connection:
    command.upgrade(migrations(connection), "head")
    command.revision(migrations(connection), sys.argv[1], autogenerate=True)
