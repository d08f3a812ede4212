"""Kills daemons and their database under load, and compares counts and fits with an undisturbed run.

python -m benchmarks.crashes [--kills 50] [--seed 0] [SCENARIO ...]
"""

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import httpx
import msgspec
import psycopg

from benchmarks import load
from tests.servers import Daemon, run_pgbouncer, run_postgres, wait_for

SEGMENTS = 6  # each with one client, which sends in order
BATCH = 40  # events
BATCHES_PER_KILL = 25  # of each client
SPACING = 3.0  # seconds between the events of a segment
PACE = 0.04  # seconds between a client's posts
RESUME_WITHIN = 15  # seconds
SCENARIOS = {
    "sqlite": "`kill -9`, SQLite",
    "postgresql": "`kill -9`, PostgreSQL",
    "database": "PostgreSQL crashes and restarts",
    "replicas": "`kill -9` of the evaluating one of three replicas, through PgBouncer",
}


@dataclass
class Result:
    sent: int
    status: dict
    segment_events: int
    fits: dict
    retries: int
    resumed: float  # the longest wait for an evaluation after a fault, in seconds

    def faults(self, calm):
        """What differs from the undisturbed run."""
        counts = self.status["accepted"], self.status["processed"], self.segment_events
        checks = {
            f"sent {self.sent}, but accepted, processed and learned {counts}": set(counts) == {self.sent},
            "the fits differ": same_fits(self.fits, calm.fits),
            f"verdicts took {self.resumed:.1f} s to resume": self.resumed <= RESUME_WITHIN,
        }
        return [fault for fault, passed in checks.items() if not passed]


def same_fits(one, other):
    return one.keys() == other.keys() and all(
        abs(one[k] - other[k]) <= 1e-9 * abs(one[k]) + 1e-15 for k in one
    )


def traffic(kills, seed):
    """For each client, its bodies in order."""
    count, end = BATCH * BATCHES_PER_KILL * (kills + 1), time.time() // 60 * 60
    clients = (
        load.events(count, end - count * SPACING, end, seed=seed * SEGMENTS + n, prefix=f"client{n}-")
        for n in range(SEGMENTS)
    )
    return [[msgspec.json.encode(batch) for batch in load.chunks(events, BATCH)] for events in clients]


class Clients:
    """Each posts its next body only once the last is acknowledged, to any replica, and never gives up."""

    def __init__(self, daemons, bodies, pace):
        self.daemons, self.bodies, self.pace = daemons, bodies, pace
        self.allowed = 0  # batches of each client so far, so that the load outlasts the faults
        self.done, self.retries = [0] * len(bodies), [0] * len(bodies)
        self.abandoned = False

    def run(self, client):
        chance = random.Random(client)
        with httpx.Client(timeout=20, trust_env=False, verify=False) as http:
            for number, body in enumerate(self.bodies[client]):
                wait_for(lambda n=number: self.abandoned or n < self.allowed, 300)
                while not self.post(http, chance.choice(self.daemons), body, f"{client}-{number}"):
                    if self.abandoned:
                        return
                    self.retries[client] += 1
                    time.sleep(0.1)
                self.done[client] += 1
                time.sleep(self.pace * chance.uniform(0, 2))

    def post(self, http, daemon, body, key):
        try:
            response = http.post(
                f"{daemon.url}/v1/events/llm", content=body, headers={"Idempotency-Key": key}
            )
        except httpx.TransportError:
            return False
        if response.status_code == 503:
            assert response.headers["retry-after"]
            return False
        assert response.raise_for_status().json()["accepted"] == BATCH
        return True


def seconds_until_evaluated(daemon, since):
    def evaluated():
        status = daemon.get("/v1/status")
        at = status["monitors"]["llm"]["evaluated_at"]
        return at and datetime.fromisoformat(at).timestamp() > since

    wait_for(evaluated, 60)
    return time.time() - since


def disturb(scenario, daemons, postgres, database, chance):
    """One fault and its repair. Returns the seconds from the fault until the next evaluation."""
    victim = chance.choice(daemons)
    if scenario == "replicas":  # the one that evaluates, since losing another tests less
        with psycopg.connect(database) as connection:
            (holder,) = connection.execute("SELECT holder FROM monitors").fetchone()
        victim = next((daemon for daemon in daemons if holder and holder.endswith(daemon.url)), victim)
    if scenario == "database":
        postgres.crash()
        since = time.time()
        postgres.start()
        return seconds_until_evaluated(victim, since)
    victim.kill()
    since = time.time()
    if scenario == "replicas":  # the others must carry on without it
        waited = seconds_until_evaluated(next(d for d in daemons if d is not victim), since)
        victim.start()
        return waited
    return seconds_until_evaluated(victim.start(), since)


def run(scenario, folder, bodies, kills, seed=0, postgres=None, bouncer=None, like=None):
    """`like` is the undisturbed result, whose fits this run is given some seconds to reach."""
    chance, database = random.Random(seed), None if scenario == "sqlite" else postgres.create()
    replicas = 3 if scenario == "replicas" else 1
    database = bouncer.through(database) if scenario == "replicas" else database
    with ExitStack() as stack, ThreadPoolExecutor(SEGMENTS) as pool:
        daemons = [
            Daemon(Path(folder, f"{scenario}{kills}-{n}"), load.CONFIG, database) for n in range(replicas)
        ]
        for daemon in daemons:  # together, so that they race to migrate
            daemon.launch()
            stack.push(daemon)
        for daemon in daemons:
            daemon.wait()
        clients, waits = Clients(daemons, bodies, PACE if kills else 0), [0.0]
        running = [pool.submit(clients.run, client) for client in range(SEGMENTS)]
        try:
            for kill in range(kills):
                clients.allowed += BATCHES_PER_KILL
                due = SEGMENTS * (kill + chance.uniform(0.1, 0.8)) * BATCHES_PER_KILL
                wait_for(lambda due=due: sum(clients.done) >= due or any(r.done() for r in running), 120)
                waits.append(disturb(scenario, daemons, postgres, database, chance))
            clients.allowed = len(bodies[0])
            for client in running:
                client.result(600)
        finally:
            clients.abandoned = True

        daemon, sent = daemons[0], BATCH * sum(map(len, bodies))
        status = daemon.settle()["llm"]

        def learned():
            return sum(report["events"] for report in daemon.get("/v1/segments")["segments"])

        def fits():
            return load.coefficients(daemon.get("/v1/fits")["fits"])

        with suppress(TimeoutError):
            wait_for(lambda: learned() >= sent and (not like or same_fits(fits(), like.fits)), 90)
        return Result(sent, status, learned(), fits(), sum(clients.retries), max(waits))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    bodies, failed = traffic(options.kills, options.seed), False
    with (
        tempfile.TemporaryDirectory() as folder,
        run_postgres() as postgres,
        run_pgbouncer(postgres) as bouncer,
    ):
        calm = run("sqlite", folder, bodies, 0)
        assert len(calm.fits) == SEGMENTS * 2 * 4, "the undisturbed run lacks fits"
        for scenario in options.scenarios:
            result = run(scenario, folder, bodies, options.kills, options.seed, postgres, bouncer, calm)
            faults = result.faults(calm)
            failed |= bool(faults)
            load.row(
                f"{SCENARIOS[scenario]}, {options.kills} times",
                "; ".join(faults)
                or f"{result.sent:,} events exact after {result.retries:,} retries, fits equal, "
                f"verdicts back within {result.resumed:.1f} s",
                "",
                "",
                f"exact, equal, {RESUME_WITHIN} s",
            )
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
