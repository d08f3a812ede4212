import re
import subprocess
import sys

import numpy as np
import pytest

from ridgewatch import terms
from ridgewatch.config import Config, ConfigError, Monitor, load, parse
from tests.ingest.helpers import DOCS, monitor, recipe

TARGETS = "targets: {latency: {field: latency_s, unit: s}}"


def one(keys):
    return f"monitors:\n  m: {{{TARGETS}, {keys}}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("monitor: {}", "monitor: unknown key; did you mean `monitors`?"),
        (one("featurs: [a]"), "monitors.m.featurs: unknown key; did you mean `features`"),
        (
            one("alerts: {min_chnage: 1}"),
            "monitors.m.alerts.min_chnage: unknown key; did you mean `min_change`",
        ),
        (one("failure: {field: e, value: [a]}"), "failure.value: unknown key; did you mean `values`"),
        (one("overrides: [{mach: {}}]"), "overrides[0].mach: unknown key; did you mean `match`"),
        (one("min_change: 0.2"), "it belongs under `alerts`"),
        (one("zzz: 1"), "unknown key; use `timestamp`, `date`, `id`"),
        ("monitors: {m: {targets: {t: {field: x}}}}", "targets.t.unit: missing; add it, as one of `ns`"),
        ("monitors: {m: {targets: {t: {field: x, unit: sec}}}}", "should be 'ns', 'us', 'ms', 's' or 'usd'"),
        ("monitors: {m: {targets: {t: x}}}", "should be a mapping with the keys `field`, `unit`"),
        ("monitors: {m: {targets: {failure: {field: x, unit: s}}}}", "reserved"),
        ("monitors: {m: {by: [a]}}", "nothing to watch"),
        ("monitors: {}", "at least 1"),
        (f"monitors: {{a/b: {{{TARGETS}}}}}", "a name takes up to 64 letters"),
        (one("features: [log(latency_s)]"), "`latency_s` is a target"),
        (one("slices: [latency_s]"), "remove it from `slices`"),
        (one("tenant: latency_s"), "remove it from `tenant`"),
        (one("timestamp: latency_s"), "`latency_s` is the time"),
        (one("timestamp: [day, time]"), "name that in `date`"),
        (one("timestamp: null, date: day"), "`date` needs `timestamp`"),
        (one("by: 'model, region'"), "write [model, region]"),
        (one("alerts: {min_change: 20}"), "such as 0.2 for 20%"),
        (one("alerts: {min_change: 20%}"), "such as 0.2 for 20%"),
        (one("features: [a+b]"), "is not one term"),
        (one("features: [a^2]"), "I(a ** 2)"),
        (one("features: [size(kb)]"), "in backticks"),
        (one("features: [a, a]"), "list `a` only once"),
        (one("features: [intercept]"), "has an intercept already"),
        (one("features: [maximum(a, 1)]"), "holds a comma in quotes"),
        (one("features: [a], defaults: {b: 0}"), "`defaults` names `b`"),
        (one("features: [a], defaults: {a: .nan}"), "finite"),
        (one("by: [a], overrides: [{match: {b: x}}]"), "`overrides[0].match` names `b`"),
        (one("timezone: Berlin"), "such as Europe/Berlin"),
        (one("by: [a], by: [b]"), "line 2: `by` appears twice"),
        ("monitors:\n\tm: 1", "line 2"),
        ("- a", "should be a mapping"),
        (b"a: \xff", "not YAML in UTF-8"),
    ],
)
def test_an_error_gives_the_key_and_the_mend(text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        parse(text)


def test_the_working_folders_file_is_used_before_the_built_in_monitors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert list(load().monitors) == ["llm", "http"]
    (tmp_path / "ridgewatch.yaml").write_text(one("by: model"), encoding="utf-8-sig")
    assert load().monitors["m"].by == ("model",)
    with pytest.raises(ConfigError, match=r"other\.yaml: No such file"):
        load(tmp_path / "other.yaml")


def test_the_manual_agrees():
    assert Config.model_validate(recipe("Built-in monitors", "configuration.md")) == Config()
    page = (DOCS / "configuration.md").read_text()
    for example in re.findall(r"```yaml\n(monitors:.*?)```", page, re.S):
        parse(example)
    for key in (*Config.model_fields, *Monitor.model_fields, *type(monitor().alerts).model_fields):
        assert f"`{key}`" in page


def test_overrides_inherit_and_survive_a_round_trip():
    text = one("by: [a], alerts: {min_change: 0.3}, overrides: [{match: {a: 200}, sensitivity: low}]")
    copy = Config.model_validate(parse(text).model_dump(mode="json")).monitors["m"]
    assert (copy.alerts_for({"a": "200"}).min_change, copy.alerts_for({"a": "200"}).sensitivity) == (
        0.3,
        "low",
    )
    assert copy.alerts_for({"a": "1"}) == copy.alerts


def test_the_fingerprint_follows_only_what_the_state_depends_on():
    free = {"alerts": {"min_change": 1}, "max_segments": 5, "id": "i", "timestamp": "t", "decimal": "comma"}
    assert monitor(**free).fingerprint == monitor().fingerprint
    changes = [{}, {"by": ["a"]}, {"slices": ["a"]}, {"tenant": "a"}, {"failure": {"field": "a"}}]
    changes += [{"features": ["a", "b"]}, {"features": ["b", "a"]}]
    changes += [{"targets": {"latency": {"field": "latency_s", "unit": "ms"}}}]
    assert len({monitor(**change).fingerprint for change in changes}) == len(changes)


@pytest.mark.parametrize(
    "name", ["log(a)", "a:b", "I(a - 2 * b)", "{a / b}", "np.sqrt(a):log2(b)", "log(`x-y` + 1)", "I(-a ** 2)"]
)
def test_a_term_has_formulaics_value(name):
    import formulaic
    import pandas as pd

    columns = dict(zip(("a", "b", "x-y"), np.random.default_rng(0).uniform(1, 9, (3, 20)), strict=True))
    expected = formulaic.model_matrix(f"0 + {name}", pd.DataFrame(columns)).to_numpy()[:, 0]
    np.testing.assert_allclose(terms.parse(name).evaluate(columns), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "numbers", "categories"),
    [
        ("C(tier)", (), ("tier",)),
        ("C(tier):log(usage.tokens)", ("usage.tokens",), ("tier",)),
        ("C(`a:b`):C(c.d)", (), ("a:b", "c.d")),
        ("`size(bytes)`", ("size(bytes)",), ()),
        *((name, (name,), ()) for name in ("a.b", "x-y", ":path", "size (bytes)", "größe", "class")),
    ],
)
def test_a_term_knows_its_fields(name, numbers, categories):
    assert (terms.parse(name).numbers, terms.parse(name).categories) == (numbers, categories)


@pytest.mark.parametrize(
    "name",
    [
        *("scale(a)", "bs(a, df=3)", "center(a)", "I(a - a.mean())", "np.cumsum(a)", "I(a[0])", "I(3)"),
        *("a * b", "a + b", "a - b", "log(a) - 1", "x-y:z", "C(a, levels=[1])", "log(C(a))", "log(a", "{}"),
        *("print(a)", "I(__import__('os'))", "log(a) ~ b", "log(a) | b", "2:a:"),
    ],
)
def test_a_term_that_is_not_arithmetic_on_one_row_is_refused(name):
    with pytest.raises(ValueError, match=re.escape(name)):
        terms.parse(name)


def test_plain_columns_and_help_import_nothing_heavy():
    script = (
        "import sys, ridgewatch.cli; ridgewatch.cli.build(); assert 'pydantic' not in sys.modules;"
        "import ridgewatch.config; ridgewatch.config.Config();"
        "assert not {'numpy', 'pandas', 'formulaic', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
