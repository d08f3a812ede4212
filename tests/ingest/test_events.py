import gzip
import json
import math
import zlib

import pytest

from ridgewatch.config import Config
from ridgewatch.ingest.events import Reader
from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.limits import MAX_BODY, MAX_DEPTH, MAX_EVENTS, inflate
from tests.ingest.helpers import GOOD, NOW, monitor, ndjson, post, traffic

EVENTS = traffic(5)
LINES = ndjson(EVENTS)
TABLE = "\n".join([",".join(EVENTS[0]), *(",".join(map(str, event.values())) for event in EVENTS)])


def test_one_event():
    [row], receipt = post([GOOD | {"prompt": "secret", "region": "eu", "tenant": 7}])
    assert (receipt.accepted, receipt.rejected, receipt.errors) == (1, 0, [])
    assert row == {
        "time": NOW,
        "by:model": "a",
        "x:input_tokens": 10,
        "x:cached_tokens": 0,
        "x:output_tokens": 5,
        "y:latency": 0.5,
        "y:cost": None,
        "y:ttft": None,
        "y:failure": 0,
        "slice:region": "eu",
        "slice:version": None,
        "tenant": "7",
        "id": None,
    }


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(EVENTS).encode(),
        b"\n  " + json.dumps(EVENTS, indent=2).encode(),
        "".join(map(json.dumps, EVENTS)).encode(),
        "\n".join(json.dumps(event, indent=1) for event in EVENTS).encode(),
        LINES.replace(b"\n", b"\r\n \r\n"),
        LINES.replace(b"\n", b",\n"),
        b"\xef\xbb\xbf" + LINES,
        LINES.decode().encode("utf-16"),
        ndjson({key: str(value) for key, value in event.items()} for event in EVENTS),
        ndjson({key.upper(): value for key, value in event.items()} for event in EVENTS),
        LINES.replace(b'"model"', b'"Model"'),
        LINES.replace(b'"cost_usd"', b'"Cost USD"'),
        TABLE.encode(),
        b"Requests\r\n\r\n" + TABLE.replace(",", ";").replace(".", ",").encode(),
    ],
)
def test_every_framing_gives_the_same_rows(body):
    assert post(body) == post(LINES)


@pytest.mark.parametrize("array", [False, True])
@pytest.mark.parametrize(
    ("change", "field", "reason"),
    [
        *(
            ({"latency_s": v}, "latency_s", "bad_number")
            for v in (math.nan, math.inf, "NaN", "soon", "1,234")
        ),
        *(({"latency_s": v}, "latency_s", "bad_number") for v in (True, [1], 10**400, "5 ms", "0x10", "1_0")),
        *(({"input_tokens": v}, "input_tokens", "bad_number") for v in (-math.inf, 1e200, {}, "1,2,3")),
        *(({"input_tokens": v}, "input_tokens", "missing") for v in (None, "", "-", "n/a")),
        *(
            ({"timestamp": v}, "timestamp", "bad_time")
            for v in ("noon", 5, -1, math.nan, "01/02/2026", "12:30")
        ),
        *(
            ({"timestamp": v}, "timestamp", "bad_time")
            for v in ("2026-02-30", "May 2026", "2026-01-01 10:00 CST")
        ),
        ({"latency_s": -0.1}, "latency_s", "negative"),
        ({"latency_s": None}, "latency_s", "missing"),
        ({"timestamp": NOW + 301}, "timestamp", "future"),
        ({"model": "m" * 1025}, "model", "too_long"),
        ({"model": {"prompt": "secret"}}, "model", "bad_value"),
        ({"tenant": "a\0"}, "tenant", "bad_value"),
        ({"error": "perhaps"}, "error", "bad_value"),
    ],
)
def test_a_bad_row_is_named_and_the_others_kept(change, field, reason, array):
    events = [GOOD, GOOD | change, GOOD]
    rows, receipt = post(json.dumps(events).encode() if array else events)
    assert rows == post([GOOD, GOOD])[0]
    assert [(error.row, error.field, error.reason) for error in receipt.errors] == [(1, field, reason)]
    assert (receipt.reasons, receipt.hint) == ({reason: 1}, None)
    assert field in receipt.errors[0].message
    assert "secret" not in receipt.errors[0].message


@pytest.mark.parametrize("line", [b'{"model": "a", "lat', b"[INFO] started", b"42", b'{"a":' * 5_000])
@pytest.mark.parametrize("at", [0, 2, 5])
def test_a_broken_line_costs_only_itself(line, at):
    lines = LINES.split(b"\n")
    rows, receipt = post(b"\n".join([*lines[:at], line, *lines[at:]]))
    assert rows == post(LINES)[0]
    assert [(error.row, error.reason) for error in receipt.errors] == [(at, "malformed")]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *(
            (" 1.5 ", 1.5),
            ("0,125", 0.125),
            ("1,234.5", 1234.5),
            ("1.234,5", 1234.5),
            ("1\u202f234,5", 1234.5),
        ),
        *(
            ("1.234", 1.234),
            ("1,234,567", 1234567),
            ("2.5 s", 2.5),
            ("１.５", 1.5),
            ("1,5E-3", 0.0015),
            ("0.000", 0),
        ),
        *(("0.250 : 0.500, 1.000", 1.75), ("-, 0.5", 0.5), (0, 0)),
    ],
)
def test_numbers_as_text(written, value):
    rows, _ = post([GOOD | {"latency_s": written}, GOOD | {"latency_s": "-", "cost_usd": "$0.25"}])
    assert [(row["y:latency"], row["y:cost"]) for row in rows] == [(value, None), (None, 0.25)]


def test_decimal_settles_text_and_never_touches_json_numbers():
    events = [{"latency_s": value} for value in ("1,234", "1.234", 1.234)]
    assert [row["y:latency"] for row in post(events, monitor(decimal="comma"))[0]] == [1.234, 1234, 1.234]
    assert [row["y:latency"] for row in post(events, monitor(decimal="point"))[0]] == [1234, 1.234, 1.234]


@pytest.mark.parametrize(
    ("written", "options"),
    [
        *((1772460245 * scale, {}) for scale in (1, 1.0, 10**3, 10**6, 10**9)),
        *((text, {}) for text in ("1772460245", "1772460245000", "1772460245,0", "20260302T140405Z")),
        *((f"2026-03-02{rest}", {}) for rest in ("T14:04:05Z", " 14:04:05", "T14:04:05.000000000+00:00")),
        *((f"2026-03-02{rest}", {}) for rest in ("T19:34:05+05:30", "T09:04:05-0500", " 14:04:05,000 UTC")),
        *((text, {}) for text in ("02/Mar/2026:07:04:05 -0700", "Mon, 02 Mar 2026 14:04:05 GMT")),
        *((text, {}) for text in ("02.03.2026 14:04:05", "2026/03/02 14:04:05", "March 2, 2026 2:04:05 PM")),
        ("Mon Mar 02 2026 15:04:05 GMT+0100 (Central European Time)", {}),
        ("3/2/2026 2:04:05 PM", {"date_order": "month_first"}),
        ("02/03/26 14:04:05", {"date_order": "day_first"}),
        ("2026-03-02 15:04:05", {"timezone": "Europe/Berlin"}),
        ("2026-03-02 14:04:05Z", {"timezone": "Europe/Berlin"}),
        (46083 + 50645 / 86400, {"time_unit": "spreadsheet"}),
    ],
)
def test_spellings_of_one_moment(written, options):
    for company in ([], [GOOD | {"timestamp": "junk"}], [GOOD]):
        rows, _ = post([GOOD | {"timestamp": written}, *company], monitor(**options))
        assert rows[0]["time"] == 1772460245


def test_dots_are_keys_or_nesting():
    definition = monitor(features=["a.b.c"], by=["k8s.pod"])
    shapes = [{"a.b.c": 1}, {"a": {"b": {"c": "2"}}}, {"a.b": {"c": 3}}, {"a": {"b.c": 4}, "k8s": {"pod": 9}}]
    rows, receipt = post([GOOD | shape for shape in [*shapes, {"a": 5}]], definition)
    assert [(row["x:a.b.c"], row["by:k8s.pod"]) for row in rows] == [(1, ""), (2, ""), (3, ""), (4, "9")]
    assert receipt.reasons == {"missing": 1}


def test_text_is_one_value_however_it_is_typed():
    names = [
        200,
        200.0,
        "200",
        " 200 ",
        True,
        "true",
        "é",
        "e\u0301",
        "-",
        "",
        None,
        "a b",
        "-a",
        "a\n",
        "\ud800",
    ]
    expected = [*["200"] * 4, "true", "true", "é", "é", "", "", "", "a b", "-a", "a\n", "?"]
    assert [row["by:model"] for row in post([GOOD | {"model": name} for name in names])[0]] == expected
    assert [post([GOOD | {"model": name}])[0][0]["by:model"] for name in names] == expected


@pytest.mark.parametrize(
    ("values", "failures", "successes"),
    [
        (None, [True, 1, "TRUE", "yes"], [False, 0, "False", None, "", "-"]),
        (["5xx", "Timeout", 0], [500, "503", 502.0, "5xx", "timeout", 0], [200, "404", 5000, None, "-"]),
        (["*"], ["boom", {"code": 1}, True], [None, "", False, 0]),
        ([False], [False, "FALSE"], [True, None]),
    ],
)
def test_failure(values, failures, successes):
    rows, _ = post(
        [GOOD | {"e": e} for e in failures + successes], monitor(failure={"field": "e", "values": values})
    )
    assert [row["y:failure"] for row in rows] == [1] * len(failures) + [0] * len(successes)


def test_terms_units_and_failed_rows():
    targets = {"latency": {"field": "took", "unit": "ms"}}
    definition = monitor(features=["log(x)", "C(tier):x", "on"], targets=targets, failure={"field": "error"})
    events = [
        {"x": math.e, "tier": "gold", "on": True, "took": 250},
        {"x": 0, "on": 0, "took": 1},
        {"error": True},
    ]
    rows, receipt = post(events, definition)
    assert [list(row.values())[1:] for row in rows] == [
        [1, math.e, 1, "gold", 0.25, 0],
        [0, 0, 0, "", None, 1],
    ]
    assert "`log(x)`" in receipt.errors[0].message


def test_a_wrong_name_gets_the_nearest_real_one_in_a_hint_that_repeats():
    wrong = {"model": "a", "usage": {"input_tokens": 1}, "output_tokens": 1, "latency_s": 1}
    receipts = [post([wrong] * count)[1] for count in (1, 50)]
    assert receipts[0].hint == receipts[1].hint
    assert "`usage.input_tokens`" in receipts[0].hint
    assert (receipts[1].rejected, len(receipts[1].errors)) == (50, 20)
    assert "Nearest fields: `latency`" in post([{"latency": 1}], monitor(failure={"field": "e"}))[1].hint


def test_bytes_that_are_not_utf8_cost_a_row_only_where_they_are_kept():
    events = [GOOD | {"note": "é"}, GOOD | {"region": "Zürich"}]
    rows, receipt = post(json.dumps(events, ensure_ascii=False).encode("cp1252"))
    assert (rows, [error.row for error in receipt.errors]) == (post([GOOD])[0], [1])
    assert "`region` ('Z\ufffdrich') is not UTF-8" in receipt.errors[0].message


def test_a_question_may_lie_in_the_future():
    reader = Reader(Config().monitors["llm"])
    assert reader.questions(ndjson([GOOD | {"timestamp": NOW + 1e6}]), NOW)["time"].to_pylist() == [NOW + 1e6]


def test_a_question_needs_no_target():
    reader = Reader(Config().monitors["llm"])
    assert reader.questions(ndjson([GOOD | {"latency_s": None}]), NOW)["x:input_tokens"].to_pylist() == [10]
    with pytest.raises(BadInput, match="row 0: `input_tokens` is missing"):
        reader.questions(b'{"model": "a"}', NOW)


@pytest.mark.parametrize(
    ("make", "status", "message"),
    [
        (lambda: b'{"model": ', 400, "not JSON"),
        (lambda: json.dumps(EVENTS).encode()[:-1], 400, "cut short"),
        (lambda: b"a,b\n1,2", 400, "CSV whose header has one of `latency_s`"),
        (lambda: b"\x93\x01\x02\xff", 400, "send JSON"),
        (lambda: b'{"a":' * 100_000 + b"1" + b"}" * 100_000, 400, "nested too deeply"),
        (lambda: b"{}\n" * (MAX_EVENTS + 1), 413, "500,000 events"),
        (lambda: b"{}\n" + b"x\n" * 2 * MAX_EVENTS, 413, "500,000 lines"),
        (lambda: b"[" + b"{}," * 5_000_000, 413, "values"),
    ],
)
def test_a_body_that_cannot_be_read_is_refused(make, status, message):
    with pytest.raises(BadInput, match=message) as caught:
        post(make())
    assert caught.value.status == status


def nested(levels, inside=1):
    return GOOD | {"extra": json.loads("[" * (levels - 1) + json.dumps(inside) + "]" * (levels - 1))}


@pytest.mark.parametrize(
    "inside", [1, math.nan, '\\"' + "[{" * MAX_DEPTH], ids=["quick", "forgiving", "text"]
)
def test_the_limit_of_nesting_is_exact(inside):
    rows, receipt = post(
        [GOOD | {"note": "]" * 99}, nested(MAX_DEPTH, inside), nested(MAX_DEPTH + 1, inside)]
    )
    assert (len(rows), [error.row for error in receipt.errors]) == (2, [2])
    assert "within 500 levels" in receipt.errors[0].message
    assert post(json.dumps([nested(MAX_DEPTH - 1, inside)]).encode())[1].accepted == 1
    with pytest.raises(BadInput, match="nested too deeply"):
        post(json.dumps([nested(MAX_DEPTH, inside)]).encode())


def test_long_text_is_cut_before_it_is_read_and_never_becomes_a_good_value():
    long = "1" + " " * 5_000 + "x"
    definition = monitor(by=["model"], failure={"field": "error", "values": ["*"]})
    rows, receipt = post(
        [GOOD | {key: long} for key in ("model", "latency_s", "timestamp", "error")], definition
    )
    assert [error.reason for error in receipt.errors] == ["too_long", "bad_number", "bad_time"]
    assert [row["y:failure"] for row in rows] == [1]


def test_rows_that_are_kept_under_a_wrong_name_get_a_hint():
    sizes = {"input_tokens": 1, "output_tokens": 1}
    for event, hint in (
        (sizes | {"modl": "a", "latency_s": 1}, "without `model`. Nearest fields: `modl`"),
        (sizes | {"model": "a", "latency_ms": 1, "error": False}, "Nearest fields: `latency_ms`"),
    ):
        _, receipt = post([event] * 2)
        assert (receipt.accepted, hint in receipt.hint) == (2, True)
    assert post([GOOD, {"model": "a", "error": True}])[1].hint is None
    assert post([{"model": "a", "error": True}])[1].hint is None


def test_the_attempts_that_nginx_lists():
    definition = monitor(failure={"field": "status", "values": ["5xx"]})
    events = [("-, -", "502, 502"), ("0.5 : 0.25", "502 : 200"), ("- : 1", "-, 504")]
    rows, _ = post([{"latency_s": time, "status": status} for time, status in events], definition)
    assert [(row["y:latency"], row["y:failure"]) for row in rows] == [(None, 1), (0.75, 0), (1, 1)]


def test_inflate():
    packed = gzip.compress(LINES)
    assert inflate(packed, "GZIP") == inflate(packed) == inflate(zlib.compress(LINES), "deflate") == LINES
    assert inflate(packed * 2) == LINES * 2
    bomb = gzip.compress(bytes(MAX_BODY // 8)) * 30
    for body, encoding, status in (
        (bomb, "gzip", 413),
        (packed[:-9], "gzip", 400),
        (LINES, "gzip", 400),
        (LINES, "br", 415),
    ):
        with pytest.raises(BadInput) as caught:
            inflate(body, encoding)
        assert caught.value.status == status
