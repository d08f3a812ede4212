"""What every test may use, and the rule that CI skips nothing."""

import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.servers"]


@pytest.fixture(scope="session")
def shared():
    """The folder of real logs and certified results, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skip_in_ci((yield))


def fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI may not skip: {report.longrepr}"
    return report
