from contextlib import ExitStack, closing

import pytest

from benchmarks import load
from benchmarks.node import Node
from tests.servers import Daemon


@pytest.fixture
def start_node():
    with ExitStack() as stack:
        yield lambda url, config=load.CONFIG, name="a": stack.enter_context(closing(Node(url, config, name)))


@pytest.fixture(scope="package", params=["sqlite", "postgresql"])
def daemon(request, tmp_path_factory):
    """A daemon with the built-in monitors, which tests share."""
    url = request.getfixturevalue("postgres").create() if request.param == "postgresql" else None
    with Daemon(tmp_path_factory.mktemp("daemon"), database=url) as running:
        yield running
        assert "Traceback" not in running.log()
