"""Backpressure, with a database that does not answer."""

import asyncio
from contextlib import closing
from threading import Event

import pytest

from benchmarks import load
from ridgewatch.errors import Unavailable
from ridgewatch.ingest.faults import Receipt
from ridgewatch.web import intake as module
from ridgewatch.web.errors import Refusal

EVENTS = load.events(10, 1.7e9, 1.7e9 + 60)


@pytest.fixture
def node(start_node, tmp_path):
    return start_node(f"sqlite:///{tmp_path}/ridgewatch.db")


@pytest.fixture
def intake(node):
    with closing(module.Intake(node.inbox, node.reader)) as made:
        yield made


def test_requests_neither_pile_up_nor_hang_behind_a_stuck_commit(node, intake, monkeypatch):
    freed, append = Event(), node.inbox.append
    monkeypatch.setattr(node.inbox, "append", lambda *arguments: freed.wait(30) and append(*arguments))
    monkeypatch.setattr(module, "MAX_WAITING", 3)
    monkeypatch.setattr(module, "COMMIT_TIMEOUT", 0.05)

    async def scenario():
        errors = await asyncio.gather(
            *(intake.store(node.post(EVENTS)) for _ in range(5)), return_exceptions=True
        )
        assert [type(error) for error in errors] == [Unavailable] * 3 + [Refusal] * 2
        with pytest.raises(Unavailable):
            await intake.store(node.post(EVENTS))
        assert node.reader.stale
        monkeypatch.setattr(module, "COMMIT_TIMEOUT", 30)
        freed.set()
        await intake._flushing
        await intake.store(node.post(EVENTS))

    asyncio.run(scenario())


def test_only_large_bodies_give_way_to_the_engine(node):
    async def scenario(intake):
        large = asyncio.create_task(intake.decode(len, bytes(module.SMALL + 1)))
        assert await intake.decode(len, b"{}") == 2
        assert not (await asyncio.wait([large], timeout=0.05))[0]
        busy.clear()
        assert await large == module.SMALL + 1

    busy = Event()
    busy.set()
    with closing(module.Intake(node.inbox, node.reader, give_way=busy.is_set)) as intake:
        asyncio.run(scenario(intake))


def test_a_full_inbox_refuses_events_until_it_has_drained(node, intake, monkeypatch):
    monkeypatch.setattr(module, "MAX_BACKLOG", 9)
    node.send(EVENTS)
    node.reader.refresh()
    with pytest.raises(Refusal, match="10 events of llm are waiting") as refused:
        intake.check_room(["llm"])
    assert refused.value.status == 503
    node.work()
    intake.check_room(["llm"])


def test_bodies_in_memory_are_bounded_together(intake, monkeypatch):
    monkeypatch.setattr(module, "MAX_IN_FLIGHT", 100)

    async def receive():
        return {"type": "http.request", "body": b" " * 60}

    async def scenario():
        with intake.upload() as first, intake.upload() as second:
            await first.read(receive, {})
            with pytest.raises(Refusal, match="at once"):
                await second.read(receive, {})
        assert intake.in_flight == 0

    asyncio.run(scenario())


def test_a_body_that_never_starts_is_refused(intake, monkeypatch):
    monkeypatch.setattr(module, "BODY_TIMEOUT", 0.01)
    with intake.upload() as upload, pytest.raises(Refusal, match="did not arrive") as refused:
        asyncio.run(asyncio.wait_for(upload.read(asyncio.Event().wait, {b"content-length": b"100"}), 10))
    assert refused.value.status == 408


def test_a_hint_is_logged_once_though_no_row_was_rejected(node, monkeypatch, caplog):
    answer = [], [Receipt(10, 0, [], hint="Is that the right unit?")]
    monkeypatch.setattr(node.inbox.readers["llm"], "check", lambda *_: answer)
    node.send(EVENTS)
    node.send(EVENTS)
    assert caplog.text.count("Is that the right unit?") == 1
