"""Opening and migrating the database, and its two kinds of transaction."""

import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib.resources import files
from threading import Lock
from typing import Any

import filelock
from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Table, create_engine, event, exc, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite

from ridgewatch.errors import Unavailable
from ridgewatch.settings import StartError

log = logging.getLogger(__name__)

PATIENCE = 5  # seconds to wait for a connection or a lock
SHARED_LOCK = 0x72696467  # names our advisory lock on PostgreSQL
POSTGRESQL_DEFAULTS = {"connect_timeout": str(PATIENCE), "tcp_user_timeout": "10000", "keepalives_idle": "5"}
SQLITE_PRAGMAS = (
    "synchronous = FULL",  # an acknowledged event survives a power cut
    "secure_delete = FAST",  # some builds otherwise write every inbox page again, as zeros
    f"journal_size_limit = {64 << 20}",
)


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = URL.create("")  # not repeated in the message: it may hold a password
    if url.get_backend_name() in ("postgres", "postgresql"):
        # The password is taken to end at its first @, and the rest of it would be printed as the address.
        rest = text.split(":", 2)[2].partition("@")[2] if url.password is not None else url.host or ""
        if "@" in re.split(r"\?\w+=", rest)[0]:
            raise StartError("Write an @ in the database's password as %40.")
        return url.set(drivername="postgresql+psycopg", query={**POSTGRESQL_DEFAULTS, **url.query})
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise StartError("--database takes sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME.")


def migrations(connection: Connection | None = None) -> AlembicConfig:
    config = AlembicConfig(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("ridgewatch.migrations")).replace("%", "%%"))
    return config


class Database:
    """A migrated database. `shared` says whether other replicas may be using it."""

    def __init__(self, text: str) -> None:
        url = parse_url(text)
        self.shared = url.get_backend_name() == "postgresql"
        self.name = url.set(query={}).render_as_string(hide_password=True)
        self.hung = False  # set by a caller that has given up waiting
        self._failed_at = float("-inf")
        self._resources = ExitStack()
        # SQLite before 3.51.3 can corrupt a file that two connections write and checkpoint at once.
        self._writer: AbstractContextManager[Any] = nullcontext() if self.shared else Lock()
        self._engine = create_engine(
            url,
            hide_parameters=True,
            pool_timeout=PATIENCE,
            pool_pre_ping=self.shared,
            # Prepared statements collide behind PgBouncer.
            connect_args={"prepare_threshold": None} if self.shared else {"timeout": PATIENCE},
        )
        try:
            if not self.shared:
                self._own(str(url.database))
            self._resources.callback(self._engine.dispose)
            self._migrate()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._resources.close()

    @property
    def failing(self) -> bool:
        """Whether a transaction hangs, or has failed in the last seconds."""
        return self.hung or time.monotonic() - self._failed_at < PATIENCE

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._reporting(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self, *, alone: bool = False) -> Iterator[Connection]:
        """A transaction. Replicas that ask to be `alone` take turns."""
        with self._reporting(), self._writer, self._engine.begin() as connection:
            if self.shared:  # so that a replica that freezes does not keep its locks
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            if alone and self.shared:
                connection.execute(select(func.pg_advisory_xact_lock(SHARED_LOCK)))
            elif alone:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver would leave DDL outside
            yield connection

    def insert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that can say what happens on a conflict."""
        return postgresql.insert(table) if self.shared else sqlite.insert(table)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError) as error:
            reason = str(getattr(error, "orig", error)).partition("\n")[0]
            if not self.failing:
                log.error("The database is unavailable: %s", reason)
            self._failed_at = time.monotonic()
            raise Unavailable(reason) from None

    def _own(self, path: str) -> None:
        @event.listens_for(self._engine, "connect")
        def configure(connection: Any, _: Any) -> None:
            for pragma in SQLITE_PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")

        try:
            lock = filelock.FileLock(f"{os.path.realpath(path)}.lock", blocking=False, thread_local=False)
            self._resources.enter_context(lock)
        except filelock.Timeout:
            raise StartError(
                f"Another ridgewatch is using {path}. SQLite serves one daemon; replicas need PostgreSQL."
            ) from None
        except OSError as error:
            raise StartError(f"Cannot write beside {path}: {error.strerror}.") from None

    def _migrate(self) -> None:
        known = {script.revision for script in ScriptDirectory.from_config(migrations()).walk_revisions()}
        try:
            with self.write(alone=True) as connection:
                if unknown := set(MigrationContext.configure(connection).get_current_heads()) - known:
                    raise StartError(
                        f"{self.name} has schema revision {unknown.pop()}, from a newer release "
                        "or from another program. It was left untouched: upgrade, or choose another database."
                    )
                command.upgrade(migrations(connection), "head")
            if not self.shared:
                with self.read() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        except Unavailable as error:
            raise StartError(f"Cannot open {self.name}: {error}") from None
