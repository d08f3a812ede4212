import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "regcore.md"


def test_the_examples_in_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testfile(str(GUIDE), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed
    (command,) = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    output = subprocess.run(["sh", "-ec", command], capture_output=True, encoding="utf-8", check=True).stdout
    assert "clustered in 40 groups" in output
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
