import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
import tomllib
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.responses import StreamingResponse

from ridgewatch_client import Client, Middleware, Stats, _client
from tests.servers import free_port, wait_for

SOURCE = Path(__file__).resolve().parents[2] / "client"
CALL = {"model": "a", "input_tokens": 1, "output_tokens": 1, "latency_s": 1}


@pytest.fixture
def stub():
    """A daemon that answers with `statuses` first (None hangs up), and keeps what it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            events = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((self.headers["Idempotency-Key"], events))
            if status := server.statuses.pop(0) if server.statuses else 200:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps({"accepted": len(events), "rejected": 0, "errors": []}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_events_reach_a_real_daemon_across_its_restart(start_daemon, caplog):
    daemon = start_daemon(env={"RIDGEWATCH_TOKEN": "a-token-of-decent-length"})
    daemon.stop()
    with Client(daemon.url, "a-token-of-decent-length", batch_size=4) as client:
        for _ in range(9):
            client.record("llm", **CALL | {"input_tokens": np.int64(5), "timestamp": datetime.now(UTC)})
        client.record("llm", **CALL | {"latency_s": float("nan")})
        client.record("llm", **CALL | {"extra": {(1, 2): 3}})
        client.record("absent", **CALL)
        daemon.start()
        assert client.flush(30)
    assert client.stats == Stats(sent=9, rejected=1, dropped=2, pending=0)
    assert daemon.settle()["llm"]["accepted"] == 9
    assert "latency_s, bad_number" in caplog.text


def test_a_retry_keeps_its_key_and_a_refusal_is_not_retried(stub):
    stub.statuses = [None, 503, 200, 401]
    with Client(stub.url, batch_size=1) as client:
        client.record("llm", n=1)
        client.record("llm", n=2)
        assert client.flush(30)
    assert stub.posts[0] == stub.posts[1] == stub.posts[2]
    assert [key == stub.posts[0][0] for key, _ in stub.posts] == [True, True, True, False]
    assert client.stats == Stats(sent=1, rejected=0, dropped=1, pending=0)


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://127.0.0.1:port", "http://["])
def test_a_bad_url_is_logged_and_never_raised(url, caplog):
    with Client(url) as client:
        client.record("llm", **CALL)
    assert (client.stats.dropped, "check the URL" in caplog.text) == (1, True)


def test_it_needs_only_the_standard_library_survives_a_fork_and_flushes_at_exit(stub):
    script = (
        "import os, ridgewatch_client; client = ridgewatch_client.Client(interval=600);"
        "client.record('m', who='before'); child = os.fork();"
        "client.record('m', who='parent' if child else 'child'); child and os.wait()"
    )
    subprocess.run(
        [sys.executable, "-S", "-c", script], cwd=SOURCE, env={"RIDGEWATCH_URL": stub.url}, check=True
    )
    assert sorted(event["who"] for _, events in stub.posts for event in events) == [
        "before",
        "child",
        "parent",
    ]
    assert tomllib.loads((SOURCE / "pyproject.toml").read_text())["project"]["dependencies"] == []


def shop(client):
    app, admin = FastAPI(), FastAPI()

    @app.post("/items/{id}")
    async def item(request: Request, tasks: BackgroundTasks):
        request.scope["ridgewatch"]["rows"] = len(await request.body())
        tasks.add_task(lambda: request.scope["ridgewatch"].update(at_task=time.perf_counter()))
        return StreamingResponse(iter([b"ab", b"cde"]))

    @admin.get("/crash")
    def crash():
        raise RuntimeError

    app.mount("/admin", admin)
    app.add_middleware(Middleware, client=client, service="shop")
    return app


def visit(app, requests):
    async def run():
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://shop") as http:
            return [
                (await http.request(method, path, content=b"1234")).status_code for method, path in requests
            ]

    return asyncio.run(run())


def test_the_middleware_records_templates_sizes_and_failures(stub):
    with Client(stub.url, interval=600) as client:
        started = time.perf_counter()
        statuses = visit(shop(client), [("POST", "/items/7"), ("GET", "/admin/crash"), ("BREW", "/x/8")])
    assert statuses == [200, 500, 404]
    [(_, events)] = stub.posts
    keys = ("service_name", "route", "method", "error")
    assert [[event[key] for key in keys] for event in events] == [
        ["shop", "/items/{id}", "POST", False],
        ["shop", "/admin/crash", "GET", True],
        ["shop", "", "OTHER", False],
    ]
    assert [events[0][key] for key in ("request_bytes", "response_bytes", "rows")] == [4, 5, 4]
    assert 0 < events[0]["latency_s"] < events[0]["at_task"] - started


def test_shutdown_flushes(stub):
    client, steps = Client(stub.url, interval=600), ["lifespan.startup", "lifespan.shutdown"]
    client.record("llm", **CALL)

    async def receive():
        return {"type": steps.pop(0)}

    asyncio.run(shop(client)({"type": "lifespan"}, receive, lambda message: asyncio.sleep(0)))
    assert client.stats.sent == 1


@pytest.mark.parametrize("hung", [False, True])
def test_the_host_serves_while_the_daemon_is_down_and_drops_are_counted(hung):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if hung else free_port()
        client = Client(f"http://127.0.0.1:{port}", queue_size=20, batch_size=5, timeout=600)
        assert visit(shop(client), [("POST", "/items/1")] * 100) == [200] * 100
        assert 20 <= client.stats.pending <= 25
        assert client.stats.dropped + client.stats.pending == 100
        client.close(timeout=0)
    wait_for(lambda: client.stats.dropped == 100)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_multiprocessing_worker_flushes_as_it_ends(stub, tmp_path, method):
    (script := tmp_path / "work.py").write_text(
        "import multiprocessing, ridgewatch_client\n"
        "client = ridgewatch_client.Client(interval=600)\n"
        "def work(): client.record('m', who='worker')\n"
        "if __name__ == '__main__':\n"
        "    client.record('m', who='parent')\n"
        f"    multiprocessing.get_context({method!r}).Process(target=work).start()\n"
    )
    env = {"RIDGEWATCH_URL": stub.url, "PYTHONPATH": str(SOURCE)}
    subprocess.run([sys.executable, "-S", script], env=env, check=True)
    assert sorted(event["who"] for _, events in stub.posts for event in events) == ["parent", "worker"]


def test_at_exit_a_hung_client_does_not_hold_up_the_others(stub, monkeypatch):
    monkeypatch.setattr(_client, "EXIT_WAIT", 0.0)
    with socket.create_server(("127.0.0.1", 0)) as hung:
        clients = [Client(url, interval=600) for url in (f"127.0.0.1:{hung.getsockname()[1]}", stub.url)]
        monkeypatch.setattr(_client, "_clients", clients)
        for client in clients:
            client.record("m", n=1)
        _client._close_all()
        wait_for(lambda: clients[1].stats.sent == 1)
        assert clients[0].stats.pending == 1


def test_an_idle_thread_ends_and_the_next_event_starts_another(stub, monkeypatch):
    monkeypatch.setattr(_client, "IDLE", 0.0)
    with Client(stub.url, interval=0.001) as client:
        for count in (1, 2):
            client.record("m", n=count)
            wait_for(lambda: client._thread is None)
            assert client.stats == Stats(sent=count, rejected=0, dropped=0, pending=0)
