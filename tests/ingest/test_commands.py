"""replay, init, check and backfill, run as users run them."""

import json
import random
import time
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import yaml

from ridgewatch import replay
from ridgewatch.config import Config, parse
from ridgewatch.ingest.logs import files
from ridgewatch.ingest.logs.feeds import open_feeds
from ridgewatch.ingest.logs.propose import propose
from tests.ingest.helpers import LATENCY, cli, monitor, ndjson, post, read, traffic
from tests.ingest.test_files import table
from tests.servers import wait_for

PRICES = {"input_tokens": 3e-6, "output_tokens": 15e-6}


def slowdown():
    events = traffic(3_000, step=10)
    for event in events[-300::2]:
        event["latency_s"] *= 2
    return events


def coefficients(fits, target, value):
    [fit] = [fit for fit in fits if fit["target"] == target and value in fit["segment"].values()]
    return fit["coefficients"]


def prices(fits, model="a"):
    return {key: coefficients(fits, "cost", model)[key] for key in PRICES}


def test_replay_as_json_table_and_page(tmp_path):
    (tmp_path / "log.csv").write_text(table(slowdown()) + "1750000000,a,1,1,-1,0\n")
    done = cli("replay", "log.csv", "--json", "--html", "report.html", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (result["events"], result["rejected"]) == (3_000, 1)
    assert result["monitors"] == {"llm": {"events": 3_000, "rejected": 1}}
    assert "row 3001: `latency_s`" in done.stderr
    assert prices(result["fits"]) == pytest.approx(PRICES, rel=1e-3)
    [page] = [incident for incident in result["incidents"] if incident["kind"] == "drift"]
    assert (page["segment"], page["change"]) == ({"model": "a"}, pytest.approx(1, abs=0.2))
    assert "slower" in (tmp_path / "report.html").read_text()

    shown = cli("replay", "-", cwd=tmp_path, stdin=table(slowdown()).replace(",a,", ",[red]a\x1b[2J,")).stdout
    assert all(text in shown for text in ("$15.00 per million output tokens", "Pages: 1.", r"[red]a\x1b[2J"))
    assert "\x1b" not in shown


def test_the_order_of_rows_and_files_does_not_matter(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 30_000)

    def run(*parts):
        paths = [tmp_path / str(index) for index in range(len(parts))]
        for path, part in zip(paths, parts, strict=True):
            path.write_bytes(ndjson(part))
        with open_feeds([*paths, paths[0]], Config(), None, False, print) as feeds:
            result = replay.run(feeds, lambda stage, done: None)
        fits = {(f.segment["model"], f.target, k): v for f in result.fits for k, v in f.coefficients.items()}
        return result.events, [(i.id, i.fired_at) for i in result.incidents], fits

    events = slowdown()
    count, incidents, fits = run(events)
    assert incidents
    for parts in (
        [random.Random(0).sample(events, 3_000)],
        [events[9:] + events[:9]],
        [events[1::2], events[::2]],
    ):
        assert run(*parts) == (count, incidents, pytest.approx(fits, rel=1e-6, abs=1e-12))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "absent.csv"], "error: absent.csv: No such file or directory"),
        (["replay", "untimed.csv"], "--in-order"),
        (["replay", "empty.csv"], "there are no rows"),
        (["replay", "future.csv"], "every row was rejected"),
        (["replay", "future.csv", "--monitor", "lm"], "use `llm`"),
        (["replay", "future.csv", "--html", "future.csv"], "cannot write the report"),
        (["init", "words.csv"], "no column looks like a latency"),
        (["check", "bad.yaml"], "did you mean `monitors`"),
    ],
)
def test_an_expected_failure_is_one_message(tmp_path, arguments, message):
    contents = {"empty.csv": "", "bad.yaml": "monitor: 1", "words.csv": "a,b\nx,y"}
    contents["future.csv"] = table(traffic(3, start=int(time.time()) + 3_600))
    contents["untimed.csv"] = table(traffic(3)).replace("timestamp", "n")
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_init_proposes_no_id_and_no_leak():
    rng = np.random.default_rng(0)
    rows, depth = rng.integers(1, 500, 900), rng.integers(1, 9, 900)
    took = np.round((20 + 0.5 * rows + 30 * depth) * rng.lognormal(0, 0.1, 900))
    columns = {
        "id": np.arange(900),
        "when": 1.75e12 + 1e3 * np.arange(900),
        "duration": took,
        "rows": rows,
        "depth": depth,
        "score": 3 * took,
        "db_time": took / 2 + depth,
        "rows_per_s": rows / took,
        "status": rng.choice([200, 200, 200, 500], 900),
        "user_id": rng.integers(0, 40, 900),
        "route": rng.choice(["/a", "/b"], 900),
        "total_rows": rows + 1,
        "lottery": rng.random(900),
    }
    assert propose(pa.table(columns)).settings == {
        "timestamp": "when",
        "id": "id",
        "by": ["route"],
        "tenant": "user_id",
        "features": ["rows", "depth"],
        "targets": {"latency": {"field": "duration", "unit": "ms"}},
        "failure": {"field": "status", "values": ["5xx"]},
    }


def test_init_quotes_odd_names_and_asks_about_dates(tmp_path):
    lines = [f"0{1 + row % 3}/05/2025 10:{row}:00;{row * 7 % 13},5;{row % 11}" for row in range(10, 60)]
    (tmp_path / "log.csv").write_text("\n".join(["Date;Latency (ms);size(bytes): #in", *lines]))
    done = cli("init", "log.csv", cwd=tmp_path)
    assert parse(done.stdout).monitors["http"].fields == {
        "Date": "time",
        "size(bytes): #in": "feature",
        "Latency (ms)": "amount",
    }
    assert "Set `date_order`" in done.stderr


@pytest.mark.parametrize(
    ("log", "segment", "target", "term", "low", "high"),
    [
        ("aider-requests.csv", "claude-3-5-sonnet-20241022", "cost", "completion_tokens", 14.85e-6, 15.15e-6),
        ("agent-requests.csv.gz", "claude-opus-4-5-20251101", "latency", "output_tokens", 0.008, 0.03),
        (
            "openrouter-export.csv",
            "google/gemini-3-flash-preview-20251217",
            "cost",
            "tokens_completion",
            2e-6,
            4e-6,
        ),
        ("nezha-requests.csv.gz", None, "latency", None, 0.01, 2),
    ],
)
def test_init_then_replay_on_real_logs(shared, tmp_path, log, segment, target, term, low, high):
    path = shared / "data" / log
    (tmp_path / "ridgewatch.yaml").write_text(cli("init", path, cwd=tmp_path).stdout)
    result = json.loads(cli("replay", path, "--json", cwd=tmp_path).stdout)
    assert result["events"] > 10 * result["rejected"]
    if segment:
        assert low < coefficients(result["fits"], target, segment)[term] < high
    else:
        fit = max(result["fits"], key=lambda fit: fit["rows"])
        spans = np.mean(fit["ranges"]["n_spans"])
        assert low < fit["coefficients"]["intercept"] + spans * fit["coefficients"]["n_spans"] < high


def test_backfill_twice_and_check_against_the_daemon(start_daemon):
    daemon = start_daemon()
    events = traffic(1_000, start=int(time.time()) - 40_000)
    (daemon.folder / "log.csv").write_text(table(random.Random(0).sample(events, 1_000)))
    assert "1,000 were new" in daemon.cli("backfill", "log.csv").stdout
    assert "0 were new, and 1,000 already covered" in daemon.cli("backfill", "log.csv").stdout
    assert prices(wait_for(lambda: daemon.get("/v1/fits")["fits"])) == pytest.approx(PRICES, rel=1e-3)
    assert sum(segment["events"] for segment in daemon.get("/v1/segments")["segments"]) == 1_000

    edited = Config().model_dump(mode="json")
    edited["monitors"]["llm"]["by"] = ["model", "provider"]
    edited["monitors"]["http"]["alerts"]["min_change"] = 0.5
    edited["monitors"]["jobs"] = {"targets": LATENCY}
    (daemon.folder / "new.yaml").write_text(yaml.safe_dump(edited, sort_keys=False))
    assert daemon.cli("check", "new.yaml", "--url", daemon.url).stdout.splitlines()[-3:] == [
        "llm: relearns, since by changed",
        "http: keeps its fits",
        "jobs: is new, and starts to learn",
    ]
    assert "does not define `jobs`" in daemon.cli("backfill", "log.csv", "--config", "new.yaml").stderr


@pytest.mark.parametrize("day", ["%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y", "%Y-%m-%d 00:00:00", "parquet"])
@pytest.mark.parametrize("clock", ["%H:%M:%S", "%I:%M:%S %p"])
def test_separate_columns_of_days_and_times_are_proposed_and_joined(tmp_path, day, clock):
    events, path = traffic(60, step=2_003), tmp_path / "log"
    moments = [datetime.fromtimestamp(event["timestamp"], UTC) for event in events]
    log = pa.Table.from_pylist(events).drop_columns("timestamp")
    if day == "parquet":
        log = log.append_column("Date", [[m.date() for m in moments]])
        pyarrow.parquet.write_table(log.append_column("Time", [[m.time() for m in moments]]), path)
    else:
        log = log.append_column("Date", [[m.strftime(day) for m in moments]])
        pyarrow.csv.write_csv(log.append_column("Time", [[m.strftime(clock) for m in moments]]), path)
    settings = propose(files.read_table(path)).settings
    assert (settings["date"], settings["timestamp"]) == ("Date", "Time")
    rows, _ = read(path, monitor(**settings))
    assert [row["time"] for row in rows] == [event["timestamp"] for event in events]

    rows, receipt = post([{"Time": "10:00:00", "latency_s": 1}], monitor(date="Date", timestamp="Time"))
    assert (rows, "name that in `date`" in receipt.hint) == ([], True)


def test_a_built_in_monitor_mentions_a_number_that_seems_misnamed(tmp_path, capsys):
    path = tmp_path / "log"
    path.write_bytes(ndjson(traffic(5)))
    read(path)
    assert not capsys.readouterr().out
    path.write_bytes(ndjson(event | {"cache_read_tokens": 1} for event in traffic(5)))
    read(path)
    assert "no column `cached_tokens` (nearest: `cache_read_tokens`)" in capsys.readouterr().out
