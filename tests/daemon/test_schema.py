"""Migrations, and who may open a database."""

import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from benchmarks import load
from ridgewatch.settings import StartError
from ridgewatch.store.database import Database
from ridgewatch.store.tables import metadata

SCHEMAS = sorted(Path(__file__).with_name("schemas").glob("*.sql"))


def differences(database):
    with database.read() as connection:
        return compare_metadata(MigrationContext.configure(connection), metadata)


def test_the_migrations_build_the_tables(database):
    with closing(Database(database)) as opened:
        assert differences(opened) == []


@pytest.mark.parametrize("dump", SCHEMAS, ids=lambda path: path.stem)
def test_a_database_of_each_revision_is_carried_forward(dump, tmp_path, start_node):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript(dump.read_text())
    node = start_node(f"sqlite:///{tmp_path}/old.db")
    assert differences(node.database) == []
    assert node.reader.fits(target="cost")[0].coefficients["output_tokens"] == pytest.approx(15e-6, rel=1e-3)
    assert [incident.kind for incident in node.reader.open_incidents()] == ["drift"]
    assert node.reader.status().monitors["llm"].processed == 2_200


def test_a_database_from_a_newer_release_is_refused_untouched(database, tmp_path):
    with closing(Database(database)) as opened, opened.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    before = {path: path.read_bytes() for path in tmp_path.glob("*.db")}
    for _ in range(2):
        with pytest.raises(StartError, match="9999, from a newer release"):
            Database(database)
    assert {path: path.read_bytes() for path in before} == before


def test_a_second_daemon_on_one_file_is_refused(tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "one.db")
    with closing(Database(f"sqlite:///{tmp_path}/one.db")):
        for name in ("one.db", "link.db"):
            with pytest.raises(StartError, match="Another ridgewatch"):
                Database(f"sqlite:///{tmp_path}/{name}")


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "notes.db").write_text("not a database " * 100)
    with pytest.raises(StartError, match="not a database"):
        Database(f"sqlite:///{tmp_path}/notes.db")
    assert (tmp_path / "notes.db").read_text() == "not a database " * 100


def test_a_backup_of_a_running_daemon_can_be_restored(database, start_node, tmp_path, request):
    now = time.time()
    node = start_node(database)
    node.send(load.events(1_000, now - 9_000, now - 600))
    node.work()
    node.send(load.events(100, now - 600, now))  # still in the inbox
    if node.database.shared:
        postgres, dump = request.getfixturevalue("postgres"), tmp_path / "ridgewatch.dump"
        copy = postgres.create()
        subprocess.run(
            [postgres.programs / "pg_dump", "--format=custom", "--file", dump, database], check=True
        )
        subprocess.run([postgres.programs / "pg_restore", "--no-owner", "--dbname", copy, dump], check=True)
    else:
        copy = f"sqlite:///{tmp_path}/backup.db"
        with closing(sqlite3.connect(f"file:{tmp_path}/ridgewatch.db?mode=ro", uri=True)) as connection:
            connection.execute("VACUUM INTO ?", [f"{tmp_path}/backup.db"])
    restored = start_node(copy)
    assert restored.work().processed == node.work().processed == 1_100
    assert restored.reader.fits() == node.reader.fits() != []
