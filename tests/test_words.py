import pytest

from ridgewatch import words
from ridgewatch.records import segment_label


@pytest.mark.parametrize(
    ("value", "unit", "term", "text"),
    [
        (0.021, "s", "output_tokens", "21 ms per output token"),
        (2e-4, "s", "tokens_prompt", "200 µs per prompt token"),
        (0.003, "s", "n_spans", "3 ms per span"),
        (1.5, "s", "log(x)", "1.5 s per unit of log(x)"),
        (1.0, "s", "C(tier)[paid]", "1 s for C(tier)[paid]"),
        (3e-6, "usd", "input_tokens", "$3.00 per million input tokens"),
        (-2.7e-6, "usd", "tokens_cached", "-$2.70 per million cached tokens"),
        (7.5e-8, "usd", "size", "$0.075 per million units of size"),
        (-1e-12, "usd", "intercept", "$0 per request"),
    ],
)
def test_rates(value, unit, term, text):
    assert words.rate(value, unit, term) == text


def test_amounts():
    assert [words.amount(x, "usd") for x in (9_990.01, 0.000352)] == ["$9,990", "$0.00035"]


def test_different_segments_have_different_labels():
    values = ["", "a", "a b", '"a b"', '""', "b"]
    assert len({segment_label({"x": x}) for x in values}) == len(values)
    assert len({segment_label({"x": x, "y": y}) for x in values for y in values}) == len(values) ** 2
