"""The composed stack and the sidecar, as far as they can be checked without a container engine."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from ridgewatch.cli import build
from tests.servers import need

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def services():
    compose = (
        [shutil.which("docker-compose")] if shutil.which("docker-compose") else [need("docker"), "compose"]
    )
    if subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("needs Compose")
    command = [*compose, "--profile", "demo", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


def test_images_are_pinned_ports_are_on_loopback_and_mounted_files_exist(services):
    assert {"ridgewatch", "demo", "postgres", "prometheus", "alertmanager", "grafana"} <= services.keys()
    for service in services.values():
        assert "build" in service or "." in service["image"].partition(":")[2]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(Path(v["source"]).exists() for v in service["volumes"] if v["type"] == "bind")


def test_secrets_are_random_kept_and_where_the_services_look_for_them(services, tmp_path):
    def make(folder):
        folder.mkdir(exist_ok=True)
        subprocess.run(["sh", ROOT / "deploy/make-secrets.sh", folder], check=True)
        return {f"/secrets/{path.relative_to(folder)}": path.read_text() for path in folder.glob("*/*")}

    first, again, other = (make(tmp_path / name) for name in "aab")
    assert first == again
    assert len({*first.values(), *other.values()}) == 2 * len(first)
    assert f":{first['/secrets/postgres/password']}@" in first["/secrets/postgres/url"]
    for service in services.values():
        mounted = {volume["target"] for volume in service["volumes"]}
        for name, value in service.get("environment", {}).items():
            if any(word in name for word in ("PASSWORD", "TOKEN", "DATABASE")):
                assert name.endswith("_FILE")
                assert value in first
                assert str(Path(value).parent) in mounted


def test_the_deployment_files_set_only_variables_that_serve_reads(services):
    deployment = next(yaml.safe_load_all((ROOT / "deploy/kubernetes/sidecar.yaml").read_text()))
    [sidecar] = deployment["spec"]["template"]["spec"]["initContainers"]
    used = {*services["ridgewatch"]["environment"], *(variable["name"] for variable in sidecar["env"])}
    assert used <= {option.envvar for option in get_command(build()).commands["serve"].params}
