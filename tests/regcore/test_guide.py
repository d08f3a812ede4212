import doctest
from pathlib import Path


def test_the_examples_in_the_guide():
    guide = Path(__file__).parents[2] / "docs" / "regcore.md"
    failed, attempted = doctest.testfile(str(guide), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed
