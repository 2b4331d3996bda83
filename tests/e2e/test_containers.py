"""The Dockerfile and the Compose stack, as far as they can be checked without an engine."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from deployment import DEPLOY, start_container
from harness import ROOT, run_cli
from monitoring import DASHBOARDS, RULES_FILE, run_tool

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
IMAGE_ENV = dict(re.findall(r"(BLOOMGAUGE_\w+)=(\S+)", DOCKERFILE))


@pytest.fixture(scope="module")
def stack():
    return json.loads(run_tool("docker-compose", "--file", DEPLOY / "compose/compose.yaml",
                               "config", "--format", "json"))


def mounts(service):
    """The file or folder behind each path in the container."""
    return {volume["target"]: Path(volume["source"])
            for volume in service["volumes"] if volume["type"] == "bind"}


def mounted_yaml(service, folder):
    [file] = [source for target, source in mounts(service).items() if target.startswith(folder)]
    return yaml.safe_load(file.read_text())


@pytest.mark.heavy
def test_the_build_context_holds_all_that_the_package_needs(tmp_path):
    for pattern in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        files = [path.relative_to(ROOT) for path in ROOT.glob(pattern)]
        run_tool("cp", "--recursive", "--parents", *files, tmp_path, cwd=ROOT)
    run_tool("cmake", "--preset", "release", cwd=tmp_path)
    (tmp_path / "build/bloomgauge").symlink_to(shutil.which("true"))
    run_tool("cmake", "--install", "build", "--prefix", tmp_path / "prefix", cwd=tmp_path)


def test_the_stack_publishes_ports_on_loopback_only(stack):
    ports = [port for service in stack["services"].values() for port in service["ports"]]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_prometheus_loads_the_rules_and_scrapes_the_metrics_listener(stack, tmp_path):
    files = mounts(stack["services"]["prometheus"])
    assert files["/etc/prometheus/rules.yml"] == RULES_FILE
    for target, source in files.items():
        shutil.copy(source, tmp_path / Path(target).name)
    assert "rules found" in run_tool("promtool", "check", "config", tmp_path / "prometheus.yml")
    [job] = yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]
    target = IMAGE_ENV["BLOOMGAUGE_METRICS_LISTEN"].replace("0.0.0.0", "bloomgauge")
    assert job == {"job_name": "bloomgauge", "static_configs": [{"targets": [target]}]}


def test_alertmanager_gets_a_valid_route(stack):
    run_tool("amtool", "check-config", *mounts(stack["services"]["alertmanager"]).values())


def test_grafana_is_pointed_at_the_dashboards_and_prometheus(stack):
    grafana = stack["services"]["grafana"]
    [provider] = mounted_yaml(grafana, "/etc/grafana/provisioning/dashboards/")["providers"]
    folder = mounts(grafana)[provider["options"]["path"]]
    assert {file.stem for file in folder.iterdir()} == set(DASHBOARDS)
    [source] = mounted_yaml(grafana, "/etc/grafana/provisioning/datasources/")["datasources"]
    [port] = stack["services"]["prometheus"]["ports"]
    assert source["url"] == f"http://prometheus:{port['target']}"


@pytest.fixture
def make_secrets(tmp_path):
    """Runs a copy of the script, and returns the secrets beside it."""
    script = shutil.copy(DEPLOY / "compose/make-secrets", tmp_path)

    def run():
        subprocess.run([script], check=True)
        return {file.name: file.read_text() for file in (tmp_path / "secrets").iterdir()}

    return run


def test_secrets_are_made_once_and_kept_private(stack, make_secrets, tmp_path):
    secrets = make_secrets()
    assert set(secrets) == {Path(secret["file"]).name for secret in stack["secrets"].values()}
    assert len(set(secrets.values())) == len(secrets)
    assert (tmp_path / "secrets").stat().st_mode & 0o777 == 0o700
    assert make_secrets() == secrets


def test_the_health_check_fails_for_a_stopped_server_but_not_a_saturated_filter(
    stack, make_secrets, start, tmp_path
):
    token = make_secrets()["token"]
    env = IMAGE_ENV | stack["services"]["bloomgauge"]["environment"]
    server = start_container(start, tmp_path, env, {"/run/secrets/token": token})
    server.get("/v1/filters").refused(401)
    server.headers["Authorization"] = f"Bearer {token.strip()}"
    full = server.filter("full", capacity=2, fp_rate=0.01, when_full="saturate")
    full.add(*"abcdefgh")
    assert full.status()["health"] == "critical"

    _, *check = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    env = server.env | {"BLOOMGAUGE_SERVER": server.url}
    assert run_cli(*check, env=env).returncode == 0
    server.stop()
    assert run_cli(*check, env=env).returncode == 1
