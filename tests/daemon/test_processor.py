"""Passes, replicas and configuration changes, step by step in one process."""

import copy
import time
from unittest.mock import Mock

import pytest
from sqlalchemy import func, select

from benchmarks import load
from ridgewatch import processor
from ridgewatch.engine import Engine
from ridgewatch.engine.keeping import storage
from ridgewatch.errors import Unavailable
from ridgewatch.records import Mark, moment, segment_id
from ridgewatch.store import ledger, registry, retention, tables
from ridgewatch.store.inbox import Key, Post

NOW, HOUR, DAY = time.time(), 3_600, 86_400
M0 = segment_id({"model": "m0"})
CALM = load.events(2_000, NOW - 5 * HOUR, NOW - 1_200)
SLOW = load.events(200, NOW - 1_200, NOW, slower=2)


def edited(**changes):
    config = copy.deepcopy(load.CONFIG)
    config["monitors"]["llm"] |= changes
    return config


def count(node, table):
    with node.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_a_batch_that_raises_is_set_aside_and_the_rest_go_on(database, start_node):
    node = start_node(database)
    node.send(CALM[:1_000])
    with node.database.write() as connection:
        connection.execute(
            tables.inbox.insert().values(monitor_id=1, kind="events", events=7, payload=b"torn")
        )
    node.send(CALM[1_000:])
    status = node.work()
    assert (status.processed, status.backlog, status.set_aside) == (2_007, 0, 7)
    assert "set aside" in status.notes[0]
    assert node.reader.reports()[0].events == 2_000 and count(node, tables.set_aside) == 1


def test_an_error_that_passes_costs_no_event(database, start_node, monkeypatch):
    node, add = start_node(database), Engine.add

    def fail_once(*_, **__):
        monkeypatch.setattr(Engine, "add", add)
        raise MemoryError

    monkeypatch.setattr(Engine, "add", fail_once)
    node.send(CALM)
    assert node.work().set_aside == 0 and node.reader.reports()[0].events == 2_000


@pytest.mark.parametrize("part", storage.PARTS)
def test_a_segment_whose_state_is_damaged_is_reported_and_the_rest_go_on(database, start_node, part):
    node = start_node(database)
    node.send(load.events(2_000, NOW - 5 * HOUR, NOW - 2 * HOUR, models=2))
    node.send(load.events(600, NOW - 2 * HOUR, NOW - HOUR, models=2, slower=2))
    node.work()

    def paging():
        return {each.segment["model"] for each in node.reader.incidents(open=True) if each.kind == "drift"}

    assert paging() == {"m0", "m1"}
    with node.database.write() as connection:
        connection.execute(
            tables.state.update().where(tables.state.c.key == f"segment/{M0}{part}").values(value=b"torn")
        )
    node.close()
    node = start_node(database)
    node.send(load.events(500, NOW - HOUR, NOW, models=2, slower=2))
    status = node.work()
    assert paging() == {"m1"}
    assert status.backlog == 0 and any("set aside" in note for note in status.notes)
    assert node.reader.reports()[-1].newest_at > moment(NOW - 600)


def test_a_monitor_whose_state_is_damaged_keeps_its_events_and_stops_no_other(database, start_node):
    node = start_node(database, {"monitors": dict.fromkeys(("llm", "other"), load.CONFIG["monitors"]["llm"])})
    with node.database.write() as connection:
        connection.execute(tables.state.insert().values(monitor_id=1, key="ledger", at=NOW, value=b"torn"))
    node.inbox.append([node.post(CALM[:50], monitor=name) for name in ("llm", "other")], NOW)
    status = node.work()
    assert (status.backlog, status.set_aside, status.evaluated_at) == (50, 0, None)
    assert node.reader.status().monitors["other"].processed == 50
    assert status.notes[0].startswith("Paused")

    with node.database.write() as connection:
        connection.execute(tables.state.delete().where(tables.state.c.value == b"torn"))
    node.close()
    status = start_node(database, node.config.model_dump()).work()
    assert (status.processed, status.notes) == (50, [])


def test_open_incidents_are_known_while_the_database_is_away(start_node, tmp_path, monkeypatch):
    node = start_node(f"sqlite:///{tmp_path}/ridgewatch.db")
    node.send(CALM + SLOW)
    node.work()
    (incident,) = node.reader.incidents(open=True)
    monkeypatch.setattr(node.database, "read", Mock(side_effect=Unavailable("gone")))
    assert node.reader.incidents("llm", M0, open=True) == [incident]
    for other in ({"monitor": "http"}, {"segment": segment_id({})}, {"offset": 1}):
        assert node.reader.incidents(open=True, **other) == []


def test_of_two_replicas_that_run_the_same_pass_one_commits(postgres, start_node, monkeypatch):
    url = postgres.create()
    slow, quick = start_node(url, name="slow"), start_node(url, name="quick")
    slow.send(CALM)
    commit = ledger.commit

    def overtaken(*arguments):
        monkeypatch.setattr(ledger, "commit", commit)
        monkeypatch.setattr(processor, "TAKEOVER", 0)
        quick.work()
        monkeypatch.undo()
        return commit(*arguments)

    monkeypatch.setattr(ledger, "commit", overtaken)
    assert slow.work().processed == 2_000
    assert [hold.holder for hold in registry.holds(slow.database)] == ["quick"]
    assert slow.reader.reports() == quick.reader.reports() and slow.reader.reports()[0].events == 2_000


def test_replicas_share_the_monitors_and_take_each_others_commands(postgres, start_node):
    url, config = (
        postgres.create(),
        {"monitors": dict.fromkeys(("llm", "b", "c", "d"), load.CONFIG["monitors"]["llm"])},
    )
    first, second = start_node(url, config, "first"), start_node(url, config, "second")
    for node in (first, second, first, second):
        node.work()
    assert sorted(hold.holder for hold in registry.holds(first.database)) == ["first"] * 2 + ["second"] * 2
    key = Key("mark", 0)
    first.inbox.append([Post(dict.fromkeys(config["monitors"], Mark(moment(NOW), "v2")), key)], NOW)
    first.work(), second.work()
    assert all(first.inbox.outcome(key, name) for name in config["monitors"])
    assert len(second.reader.marks()) == 4


def test_a_key_that_another_replica_stores_meanwhile_counts_once(postgres, start_node, monkeypatch):
    url = postgres.create()
    one, other = start_node(url), start_node(url, name="b")
    key, rows = Key("same", 0), one.inbox._rows

    def overtaken(*arguments):
        monkeypatch.undo()
        other.send(CALM[:5], key)
        return rows(*arguments)

    monkeypatch.setattr(one.inbox, "_rows", overtaken)
    posts = [one.post(CALM[:5], key), one.post(CALM[5:7])]
    one.inbox.append(posts, NOW)
    assert [post.answer[0].accepted for post in posts] == [5, 2]
    assert one.work().accepted == 7


def test_only_an_edit_of_the_definition_relearns_and_undoing_it_brings_all_back(database, start_node):
    def restart(config):
        node.close()
        return start_node(database, config)

    node = start_node(database)
    node.send(CALM + SLOW)
    node.work()
    fits, (incident,) = node.reader.fits(), node.reader.open_incidents()

    node = restart(edited(alerts={"min_change": 0.2}))
    assert node.work().notes == [] and node.reader.fits() == fits

    node = restart(edited(features=["output_tokens"]))
    status = node.work()
    assert "Relearning" in status.notes[0] and "(features)" in status.notes[0] and status.accepted == 2_200
    assert node.reader.fits() == node.reader.open_incidents() == []
    assert node.reader.incident(incident.id).resolution == "superseded"
    assert fits[0] in node.reader.fit_history("llm", M0)

    node = restart(load.CONFIG)
    node.work()
    assert node.reader.fits() == fits and [found.id for found in node.reader.open_incidents()] == [
        incident.id
    ]


def test_a_flood_of_segments_is_capped_and_reported(database, start_node):
    node = start_node(database, edited(max_segments=5))
    node.send(CALM)
    node.work()
    node.send(load.events(3_000, NOW - 1_260, NOW - 1_200, models=3_000, prefix="flood") + SLOW)
    status = node.work()
    assert status.segments <= 5 and status.over_limit > 2_900 and "max_segments" in status.notes[0]
    assert [(i.kind, i.segment) for i in node.reader.open_incidents()] == [("drift", {"model": "m0"})]


def test_an_idle_segment_leaves_the_metrics_and_its_fits_stay_until_retention(database, start_node):
    node = start_node(database)
    node.send(CALM)
    node.work()
    node.now += 15 * DAY
    assert node.work().segments == 0
    retention.sweep(node.database, node.config, node.now)
    assert len(node.reader.fits()) == 2 and node.reader.detail("llm", M0)
    retention.sweep(node.database, node.config, node.now + 91 * DAY)
    assert node.reader.fits() == node.reader.fit_history("llm", M0) == node.reader.incidents() == []
    assert node.reader.detail("llm", M0) is None


def test_old_fits_are_rolled_up_to_one_a_day_and_keys_expire(database, start_node):
    node = start_node(database)
    node.send(load.events(6_000, NOW - 6 * DAY, NOW), Key("old", 0))
    node.work()
    before, latest = node.reader.fit_history("llm", M0, "latency"), node.reader.fits()
    retention.sweep(node.database, node.config, NOW)
    after = node.reader.fit_history("llm", M0, "latency")

    day = moment(NOW - 3 * DAY).date()
    of_that_day = [fit for fit in before if fit.fitted_at.date() == day]
    assert len(of_that_day) > 1 and [fit for fit in after if fit.fitted_at.date() == day] == of_that_day[:1]
    assert all(fit in after for fit in before if fit.fitted_at > moment(NOW - DAY) or fit.reason == "first")
    assert node.reader.fits() == latest and count(node, tables.receipts) == 1
    retention.sweep(node.database, node.config, time.time() + DAY + 1)
    assert count(node, tables.receipts) == 0
