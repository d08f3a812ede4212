import bz2
import csv
import gzip
import io
import json
import lzma
import math
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.logs import files, ordering
from tests.ingest.helpers import monitor, ndjson, post, read, traffic

EVENTS = [event | {"region": 'Zürich, "Nord"'} for event in traffic(120, step=36_000)]
EXPECTED = post(EVENTS)[0]


def table(events=EVENTS, separator=",", cell=lambda key, value: value, **options):
    text = io.StringIO()
    writer = csv.writer(text, **{"delimiter": separator, "lineterminator": "\n"} | options)
    writer.writerows([events[0], *([cell(*item) for item in event.items()] for event in events)])
    return text.getvalue()


def dated(pattern):
    return lambda key, value: (
        f"{datetime.fromtimestamp(value, UTC):{pattern}}" if key == "timestamp" else value
    )


def german(key, value):
    return (
        value
        if isinstance(value, str) or key == "timestamp"
        else f"{value:,}".translate(str.maketrans(",.", ".,"))
    )


def parquet(**types):
    data, sink = pa.Table.from_pylist(EVENTS), io.BytesIO()
    for name, kind in types.items():
        data = data.set_column(data.column_names.index(name), name, data[name].cast(kind))
    pq.write_table(data, sink, row_group_size=50)
    return sink.getvalue()


HEAD, BODY = table().split("\n", 1)
VARIANTS = {
    "csv": table(),
    "semicolons": table(separator=";"),
    "tabs, utf-16": table(separator="\t", lineterminator="\r\n").encode("utf-16"),
    "mark": table().encode("utf-8-sig"),
    "old mac": table(lineterminator="\r"),
    "quoted": table(quoting=csv.QUOTE_ALL),
    "decimal commas": "sep=;\n" + table(separator=";", cell=german),
    "thousands commas": table(cell=lambda key, value: f"{value:,}" if key.endswith("tokens") else value),
    "title": f"Requests, by model\nExported,2026-01-01,,,,,\n\n{HEAD}\n{BODY}",
    "header words": f"{HEAD.replace('_', ' ').title().replace(',', ' , ')}\n{BODY}",
    "empty rows": f"{HEAD}\n\n  \n{BODY},,,,,,\n\n",
    "trailing separator": f"{HEAD}\n" + BODY.replace("\n", ",\n"),
    "short rows": f"{HEAD},note,other\n{BODY}",
    "prompts": table([event | {"prompt": 'one;\n"two";\n{"a": 1}\nthree; four'} for event in EVENTS]),
    "iso": table(cell=dated("%Y-%m-%dT%H:%M:%SZ")),
    "us dates": table(cell=dated("%m/%d/%Y %I:%M:%S %p")),
    "british dates": table(cell=dated("%d/%m/%Y %H:%M:%S")),
    "spreadsheet dates": table(
        cell=lambda key, value: value / 86400 + 25569 if key == "timestamp" else value
    ),
    "trailing commas": table().replace("\n", ",,\n").replace(",,\n", "\n", 1),
    "late trailing commas": table()[:-900] + table()[-900:].replace("\n", ",\n"),
    "spaces before quotes": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "ndjson": ndjson(EVENTS),
    "array, nested alike": json.dumps([event | {"x": [{"timestamp": 1}] * 2} for event in EVENTS]),
    "array, in text alike": json.dumps([event | {"x": '}, {"timestamp"'} for event in EVENTS]),
    "array, a late NaN": json.dumps([*EVENTS[:90], EVENTS[90] | {"x": math.nan}, *EVENTS[91:]]),
    "ndjson, utf-16": ndjson(EVENTS).decode().encode("utf-16"),
    "array": json.dumps(EVENTS, ensure_ascii=False),
    "indented": json.dumps(EVENTS, indent=2),
    "parquet": parquet(),
    "typed parquet": parquet(timestamp=pa.timestamp("s"), model=pa.large_string(), input_tokens=pa.uint16()),
    "categories": parquet(
        timestamp=pa.timestamp("s", "Asia/Tokyo"), model=pa.dictionary(pa.int8(), pa.string())
    ),
}


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "log"

    return save


@pytest.mark.parametrize("name", VARIANTS)
def test_every_way_of_saving_gives_the_same_rows(save, name, monkeypatch):
    path = save(VARIANTS[name])
    rows, receipt = read(path)
    assert (rows, receipt.rejected) == (EXPECTED, 0)
    monkeypatch.setattr(files, "BLOCK", 1_001)
    assert read(save(gzip.compress(path.read_bytes())))[0] == EXPECTED


@pytest.mark.parametrize("block", [700, 2**20])
@pytest.mark.parametrize("cut", [[10], [10, 80], [10, 11], [119]])
def test_a_quote_that_is_left_open_costs_only_its_row(save, monkeypatch, cut, block):
    monkeypatch.setattr(files, "BLOCK", block)
    header, *lines = table([event | {"region": "eu", "note": "ok"} for event in EVENTS]).splitlines()
    for row in cut:
        lines[row] = lines[row].replace(",ok", ',"cut off')
    rows, receipt = read(save("\n".join([header, *lines])))
    assert len(rows) == len(EVENTS) - len(cut)
    assert [(error.row, error.reason) for error in receipt.errors] == [(row, "malformed") for row in cut]


def test_bad_rows_are_placed_across_blocks(save, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 700)
    lines = table(
        [{key: value for key, value in event.items() if key != "region"} for event in EVENTS]
    ).split("\n")
    lines[30] += ",extra"
    lines[60] += ",,x\n \n,,,,,,,,,"
    lines[90] = "," + lines[90].partition(",")[2]
    rows, receipt = read(save("\n".join([*lines, "Total,,1,2,3,4"])))
    assert len(rows) == 117
    found = [(error.row, error.reason) for error in receipt.errors]
    assert found == [(29, "malformed"), (59, "malformed"), (89, "missing"), (120, "bad_time")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            table().replace("input_tokens", "tokens_input"),
            r"no column `input_tokens` \(nearest: `tokens_input`",
        ),
        (table().replace("timestamp", "when"), "no time column.*--in-order"),
        (table().replace("region", "model"), "2 columns are called `model`"),
        (
            table(traffic(9, start=1_746_100_000), cell=dated("%d/%m/%Y %H:%M")),
            "'01/05/2025.*date_order: day_first",
        ),
        (gzip.compress(table().encode())[:-30], "cut short"),
        (json.dumps(EVENTS, indent=1)[:-20], "not JSON at line 1080"),
        ("# calls\n" + json.dumps(EVENTS, indent=1), "not JSON; its first line begins '# calls'"),
        (parquet()[:-30], "damaged"),
        (b"PK\x03\x04...", "save the sheet as CSV"),
        ("1,2,3\n4,5,6\n", "not CSV with a header"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_says_why(save, content, message, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 2_000)
    with pytest.raises(BadInput, match=message):
        read(save(content))


@pytest.mark.parametrize(("mark", "point", "comma"), [(",", 1234, 1.234), (".", 1.234, 1234)])
def test_an_ambiguous_number_asks_for_the_option(save, mark, point, comma):
    path = save(f"timestamp;latency_s\n1750000000;567\n1750000001;1{mark}234\n")
    with pytest.raises(BadInput, match=f"such as 1{mark}234.*`decimal: comma`"):
        read(path, monitor())
    assert [read(path, monitor(decimal=d))[0][1]["y:latency"] for d in ("point", "comma")] == [point, comma]


def test_fixed_decimals_are_not_doubted(save):
    assert read(save("timestamp;latency_s\n1750000001;2.500\n"), monitor())[0][0]["y:latency"] == 2.5
    path = save("timestamp,latency_s\n1750000001,2.500\n")
    assert read(path, monitor(decimal="comma"))[0][0]["y:latency"] == 2500


def test_parquet_structs_durations_and_rows_in_order(tmp_path):
    data = {
        "usage": [{"n": 1, "text": "a"}, None, {"n": 3}],
        "latency_s": pa.array([5, 6, 7], pa.duration("ms")),
    }
    pq.write_table(pa.table(data), tmp_path / "log")
    rows, _ = read(tmp_path / "log", monitor(features=["usage.n"]), in_order=True)
    assert [list(row.values()) for row in rows] == [[946684800, 1, 0.005], [946684801, 3, 0.007]]


@pytest.mark.parametrize("name", ["csv", "decimal commas", "ndjson", "parquet"])
def test_a_whole_table_is_typed(save, name):
    assert files.read_table(save(VARIANTS[name])).to_pylist() == EVENTS


def batches(times, rng):
    data = pa.table({"time": times, "row": np.arange(len(times)).astype(str)})
    cuts = [0, *np.sort(rng.integers(0, len(times), 30)), len(times)]
    return [data[start:stop] for start, stop in pairwise(cuts)]


@pytest.mark.parametrize("seed", range(5))
def test_the_spool_is_a_stable_sort_in_bounded_batches(seed, monkeypatch):
    monkeypatch.setattr(ordering, "ROWS", 500)
    monkeypatch.setattr(ordering, "STRIDE", 10)
    rng = np.random.default_rng(seed)
    times = np.round(rng.lognormal(5, 1, 6_000))
    with ordering.Spool() as spool:
        for batch in batches(times, rng):
            spool.add(batch)
        out = list(spool)
    assert pa.concat_tables(out)["row"].to_pylist() == list(np.argsort(times, kind="stable").astype(str))
    assert max(map(len, out)) < 1_000
    assert all(a["time"][-1] != b["time"][0] for a, b in pairwise(out))


def test_a_stream_mends_small_disorder_and_reports_the_rest():
    rng = np.random.default_rng(0)
    times = np.round(np.arange(6_000) + rng.normal(0, 20, 6_000))
    data = pa.concat_tables(batches(times, rng))
    parts = [data[start : start + 500] for start in range(0, 6_000, 500)]
    assert pa.concat_tables(ordering.streamed(parts)) == data.take(np.argsort(times, kind="stable"))
    with pytest.raises(ordering.OutOfOrder):
        list(ordering.streamed([*parts, parts[0]]))


def test_a_question_about_a_files_dates_names_the_file(tmp_path):
    (path := tmp_path / "march.csv").write_text("timestamp,latency_s\n03/04/2026 10:00,1\n")
    with pytest.raises(BadInput, match=r"march\.csv: `timestamp` holds dates"):
        read(path, monitor())


@pytest.mark.parametrize("module", [bz2, lzma])
def test_other_compressions(tmp_path, module):
    (path := tmp_path / "log").write_bytes(packed := module.compress(table().encode()))
    assert read(path)[0] == EXPECTED
    for damaged in (packed[:-20], packed[:40] + bytes(20) + packed[60:]):
        path.write_bytes(damaged)
        with pytest.raises(BadInput, match="damaged or cut short"):
            read(path)
