"""The wheel holds all that the daemon needs, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = {"regcore": "regcore", "service/ridgewatch": "ridgewatch", "migrations": "ridgewatch/migrations"}


def test_the_wheel_has_every_file_and_serves(tmp_path, start_daemon):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    expected = {
        f"{package}/{path.relative_to(source / folder)}"
        for folder, package in PACKAGES.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert expected <= set(wheel.namelist())
        wheel.extractall(site)

    where = "import json, ridgewatch.migrations as m; print(json.dumps(m.__file__))"
    environment = {"PYTHONPATH": str(site)}
    found = subprocess.check_output([sys.executable, "-c", where], env=os.environ | environment, cwd=tmp_path)
    assert Path(json.loads(found)).is_relative_to(site)
    daemon = start_daemon(env=environment)
    assert daemon.http.get("/").status_code == 200
