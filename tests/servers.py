"""Real servers on loopback: launchers, which the benchmarks use too, and the fixtures built on them."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def need(program):
    """The path of a program; skips the test without it."""
    return shutil.which(program) or shutil.which(program, path="/usr/sbin") or pytest.skip(f"needs {program}")


def wait_for(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(0.05)
    return value


class Server:
    """A process that runs for the length of a `with` block. It logs to a file in `folder`."""

    stop_signal = signal.SIGTERM

    def __init__(self, command, folder, ready_url=None, env=None, user=None):
        self.command, self.folder, self.ready_url = [str(part) for part in command], Path(folder), ready_url
        self.env, self.user = env, user
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_path = self.folder / f"{type(self).__name__.lower()}-{Path(self.command[0]).name}.log"
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def launch(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=self.env, user=self.user, stdout=log, stderr=log
            )

    def start(self):
        self.launch()
        return self.wait()

    def wait(self):
        try:
            wait_for(lambda: self.process.poll() is not None or self.ready(), 60)
            assert self.process.poll() is None, f"{self.command[0]} exited:\n{self.log()}"
        except BaseException:
            self.kill()
            raise
        return self

    def ready(self):
        try:
            return httpx.get(self.ready_url, verify=False, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def stop(self):
        """The exit code."""
        self.process.send_signal(self.stop_signal)
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return self.log_path.read_text()


class Daemon(Server):
    """`ridgewatch serve`, by default with the built-in monitors and SQLite in `folder`."""

    def __init__(self, folder, config=None, database=None, env=None, args=()):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        command = [
            Path(sys.executable).with_name("ridgewatch"),
            "serve",
            "--listen",
            f"127.0.0.1:{self.port}",
            *args,
        ]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RIDGEWATCH_")}
        env = inherited | ({"RIDGEWATCH_DATABASE": database} if database else {}) | (env or {})
        super().__init__(command, folder, f"{self.url}/readyz", env)
        if config:
            self.configure(config)
        token = env.get("RIDGEWATCH_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(
            base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False
        )

    def __exit__(self, *_):
        self.http.close()
        self.stop()

    def configure(self, config):
        """Write the configuration for the next start."""
        (self.folder / "ridgewatch.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def send(self, monitor, events, **headers):
        body = "\n".join(map(json.dumps, events))
        return (
            self.http.post(f"/v1/events/{monitor}", content=body, headers=headers).raise_for_status().json()
        )

    def settle(self, seconds=60):
        """Wait until the engines have taken all that was accepted, and return each monitor's status."""

        def settled():
            monitors = self.get("/v1/status")["monitors"]
            return not any(status["backlog"] for status in monitors.values()) and monitors

        return wait_for(settled, seconds)

    def metrics(self):
        text = self.http.get("/metrics").raise_for_status().text
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def value(self, name, **labels):
        """The greatest value among the series with these labels, or None."""
        found = (s.value for s in self.metrics() if s.name == name and labels.items() <= s.labels.items())
        return max(found, default=None)

    def cli(self, *arguments):
        """Run another command of ridgewatch against this daemon."""
        command = [self.command[0], *map(str, arguments)]
        env = self.env | {"RIDGEWATCH_URL": self.url}
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=120)


def _answers(url):
    try:
        psycopg.connect(url, connect_timeout=2).close()
    except psycopg.OperationalError:
        return False
    return True


@contextmanager
def _postgres_folder():
    """A folder and the user to run as, since PostgreSQL and PgBouncer refuse to be root."""
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="ridgewatch-") as folder:
        if user:
            shutil.chown(folder, user)
        yield Path(folder), user


class Postgres(Server):
    stop_signal = signal.SIGINT  # its fast shutdown

    def __init__(self, folder, user):
        self.port, self._names = free_port(), (f"test{number}" for number in itertools.count())
        self.programs = Path(subprocess.check_output([need("pg_config"), "--bindir"], text=True).strip())
        initdb = [
            self.programs / "initdb",
            "-A",
            "trust",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--no-sync",
            "-D",
            "data",
        ]
        subprocess.run(initdb, cwd=folder, user=user, check=True, capture_output=True)
        command = [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", folder]
        super().__init__(command, folder, user=user)

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def ready(self):
        return _answers(self.url())

    def create(self):
        """The URL of a new, empty database."""
        name = next(self._names)
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def crash(self):
        """Stop without a checkpoint, so that the next start has to recover."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(30)


@contextmanager
def run_postgres():
    with _postgres_folder() as (folder, user), Postgres(folder, user) as server:
        yield server


class PgBouncer(Server):
    """In transaction mode, with fewer server connections than its clients would like."""

    def __init__(self, postgres, folder, user):
        self.postgres, self.port = postgres, free_port()
        (folder / "users.txt").write_text('"postgres" ""\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 3\n"
        )
        super().__init__([need("pgbouncer"), "pgbouncer.ini"], folder, user=user)

    def through(self, url):
        return url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def ready(self):
        return _answers(self.through(self.postgres.url()))


@contextmanager
def run_pgbouncer(postgres):
    with _postgres_folder() as (folder, user), PgBouncer(postgres, folder, user) as server:
        yield server


class Prometheus(Server):
    def __init__(self, folder, config):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        options = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            f"--web.listen-address={address}",
        ]
        super().__init__([need("prometheus"), *options], folder, f"{self.url}/-/ready")
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    def query(self, expression):
        answer = httpx.get(f"{self.url}/api/v1/query", params={"query": expression}, trust_env=False).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]


def scrape_config(*daemons):
    """A Prometheus configuration that scrapes these daemons every second."""
    targets = [f"127.0.0.1:{daemon.port}" for daemon in daemons]
    return {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [{"job_name": "ridgewatch", "static_configs": [{"targets": targets}]}],
    }


def _factory(kind, tmp_path):
    folders = (tmp_path / f"{kind.__name__.lower()}{number}" for number in itertools.count())
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(kind(next(folders), *args, **options))


@pytest.fixture
def start_daemon(tmp_path):
    yield from _factory(Daemon, tmp_path)


@pytest.fixture
def start_prometheus(tmp_path):
    yield from _factory(Prometheus, tmp_path)


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with run_pgbouncer(postgres) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ridgewatch.db"
    return request.getfixturevalue("postgres").create()
