"""Whatever comes in, a decoder gives clean rows or BadInput, and one body never changes another's."""

import json
import math
import os
import random
from contextlib import suppress

import numpy as np
import pytest

from ridgewatch.config import Config
from ridgewatch.ingest import litellm
from ridgewatch.ingest.events import Reader
from ridgewatch.ingest.faults import REASONS, BadInput
from ridgewatch.ingest.logs.feeds import open_feeds
from ridgewatch.ingest.logs.files import read_table
from ridgewatch.ingest.logs.propose import propose
from ridgewatch.ingest.repeats import Memory
from ridgewatch.ingest.traces import otlp
from tests.ingest.helpers import GOOD, NOW, monitor, ndjson, traffic
from tests.ingest.spans import CALL, export, span
from tests.ingest.test_files import VARIANTS
from tests.ingest.test_telemetry import READERS, RECORD

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
ODD = [
    *(None, True, False, 0, -1, 7, 0.5, 1.234, 2**63, 10**30, 10**400, 1e308, -0.0, 1e-7, math.nan, math.inf),
    *(
        "",
        "-",
        " a ",
        "a b",
        "\0",
        "\ud800",
        "é",
        "x" * 2_000,
        "nan",
        "1e999",
        "1,234",
        "0,5",
        "1, -",
        "٣",
        "true",
    ),
    *(
        NOW,
        int(NOW) * 1000,
        "2026-01-01T00:00:00Z",
        "2026-01-01 00:00",
        "0001-01-01T00:00+23:59",
        "1/13/26 25:00",
    ),
    *(
        "9999-12-31 23:59:60-99:99",
        "1 Jan 2026 1:00 +9999",
        "9" * 400,
        "1:00",
        "2026-01-01",
        "2026-01-01T10:00:00.1234567",
    ),
    *([], [1], {}, {"b": 1}, {"b": {"b": "\ud800"}}, ["\ud800"]),
]
TRICKY = monitor(
    by=["model", "a.b"],
    features=["log(input_tokens)", "C(region):output_tokens"],
    slices=["input_tokens"],
    failure={"field": "error", "values": ["5xx", "*"]},
    timezone="Europe/Berlin",
)


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice(
            [b"", rng.randbytes(1), bytes([rng.choice(b'"{}[],;:\n\r\\0-.e ')]), data[at // 2 :][:9]]
        )
        data[at : at + rng.choice([0, 1, 1, 8])] = piece
    return bytes(data)


def altered(rng, value, chance):
    if rng.random() < chance:
        return rng.choice(ODD)
    if isinstance(value, dict):
        return {key: altered(rng, item, chance) for key, item in value.items()}
    return [altered(rng, item, chance) for item in value] if isinstance(value, list) else value


def clean(batch):
    batch.validate(full=True)
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        assert not (column.null_count and name.startswith(("time", "x:", "by:", "level:")))
        present = column.drop_null().to_pylist()
        if name.startswith(("time", "x:", "y:")):
            assert np.isfinite(present).all()
            assert name.startswith("x:") or min(present, default=0) >= 0
        else:
            assert all("\0" not in text and len(text) <= 1_024 for text in present)
    return batch.to_pylist()


def checked(reader, bodies):
    batch, receipts = reader.check(bodies, NOW)
    assert sum(receipt.accepted for receipt in receipts) == len(batch)
    for rows, receipt in zip(bodies, receipts, strict=True):
        assert receipt.accepted + receipt.rejected == len(rows)
        assert set(receipt.reasons) <= set(REASONS)
        assert (
            "\0" not in "".join([receipt.hint or "", *(e.message for e in receipt.errors)]).encode().decode()
        )
    verdicts = [[(error.row, error.field, error.reason) for error in receipt.errors] for receipt in receipts]
    return clean(batch), verdicts


@pytest.mark.parametrize("reader", [READERS["llm"], Reader(TRICKY)], ids=["built in", "tricky"])
def test_events(reader):
    rng = random.Random(1)
    event = GOOD | {"timestamp": NOW, "region": "eu", "error": False, "a": {"b": 2}}
    for _ in range(ROUNDS):
        bodies = []
        for _ in range(3):
            events = [altered(rng, event, 0.12) for _ in range(rng.randint(1, 3))]
            body = rng.choice(
                [ndjson(events), json.dumps(events).encode()] * 4 + [VARIANTS["csv"][:300].encode()]
            )
            with suppress(BadInput):
                bodies.append(reader.decode(mutated(rng, body) if rng.random() < 0.3 else body))
        alone = [checked(reader, [rows]) for rows in bodies]
        assert checked(reader, bodies) == ([row for a in alone for row in a[0]], [a[1][0] for a in alone])


def test_telemetry():
    rng = random.Random(2)
    cache = {"gen_ai.usage.cache_read.input_tokens": 5, "gen_ai.operation.name": "chat"}
    spans = [
        span(2, CALL | cache, parent=1),
        span(1, CALL | {"http.method": "GET", "http.status_code": 200}, kind=2),
    ]
    binary, text, records = export(spans), export(spans, True), ndjson([RECORD] * 2)
    decoders = [
        lambda: otlp.decode(mutated(rng, binary), otlp.PROTOBUF, READERS),
        lambda: otlp.decode(mutated(rng, text), otlp.JSON, READERS),
        lambda: otlp.decode(json.dumps(altered(rng, json.loads(text), 0.02)).encode(), otlp.JSON, READERS),
        lambda: litellm.decode(mutated(rng, records), READERS),
        lambda: litellm.decode(ndjson([altered(rng, RECORD, 0.1)]), READERS),
    ]
    rows = 0
    for decode in decoders * ROUNDS:
        with suppress(BadInput):
            for name, calls in decode().items():
                rows += len(checked(READERS[name], [Memory().admit(calls)[0]])[0])
    assert rows > ROUNDS


def test_files(tmp_path):
    rng, path = random.Random(3), tmp_path / "log"
    samples = [value.encode()[:900] if isinstance(value, str) else value for value in VARIANTS.values()]
    samples += [export([span(1, CALL)], True), ndjson([RECORD])]
    rows = 0
    for _ in range(ROUNDS):
        odd = ndjson(altered(rng, event, 0.1) for event in traffic(12))
        path.write_bytes(odd if rng.random() < 0.2 else mutated(rng, rng.choice(samples)))
        with suppress(BadInput), open_feeds([path], Config(), None, False, print) as feeds:
            rows += sum(len(clean(batch)) for feed in feeds for batch in feed.batches())
        with suppress(BadInput):
            propose(read_table(path))
    assert rows > ROUNDS
