"""The Helm chart and the sidecar example: rendered, then run as processes, with no cluster."""

import base64
import json
import os
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from deployment import DEPLOY, start_container, version
from harness import Metrics, require_program
from monitoring import DASHBOARDS, RULES_FILE, run_tool

CHART = DEPLOY / "helm/bloomgauge"
NO_CLUSTER = os.environ | {"KUBECONFIG": os.devnull}
ORDERS = {"capacity": 1_000_000, "fp_rate": 1e-9}
MONITORING = {name: {"enabled": True}
              for name in ("serviceMonitor", "prometheusRule", "dashboards")}


def helm(*arguments, **values):
    values = {"image": {"repository": "registry.example.com/bloomgauge"}} | values
    return subprocess.run([require_program("helm"), *arguments, "--values", "-"], env=NO_CLUSTER,
                          input=json.dumps(values), capture_output=True, text=True, timeout=120)


def by_kind_and_name(text):
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(text)}


def render(release="bloomgauge", chart=CHART, **values):
    result = helm("template", release, chart, **values)
    assert result.returncode == 0, result.stderr
    return by_kind_and_name(result.stdout)


class Pod:
    """The pod of the one StatefulSet among some objects."""

    def __init__(self, objects):
        self.objects = objects
        [self.owner] = [item for (kind, _), item in objects.items() if kind == "StatefulSet"]
        self.metadata = self.owner["spec"]["template"]["metadata"]
        self.spec = self.owner["spec"]["template"]["spec"]
        [self.container] = self.spec.get("initContainers", self.spec["containers"])
        self.env = {item["name"]: item.get("value") or item["valueFrom"]
                    for item in self.container["env"]}

    def _contents(self, volume):
        if "configMap" in volume:
            return self.objects["ConfigMap", volume["configMap"]["name"]]["data"]
        secret = self.objects["Secret", volume["secret"]["secretName"]]
        return {key: base64.b64decode(text).decode() for key, text in secret["data"].items()}

    def start(self, start, root):
        paths = {mount["name"]: mount["mountPath"] for mount in self.container["volumeMounts"]}
        claims = self.owner["spec"].get("volumeClaimTemplates", [])
        claimed = [paths.pop(claim["metadata"]["name"]) for claim in claims]
        assert set(paths) == {volume["name"] for volume in self.spec["volumes"]}
        if claimed:
            assert self.env["BLOOMGAUGE_DATA_DIR"].startswith(claimed[0])
        self.files = {f"{paths[volume['name']]}/{key}": text for volume in self.spec["volumes"]
                      for key, text in self._contents(volume).items()}
        return start_container(start, root, self.env, self.files)

    def get(self, server, port, path):
        """Asks the listener that a port's name or number means, with no token."""
        numbers = {item["name"]: item["containerPort"] for item in self.container["ports"]}
        assert self.env["BLOOMGAUGE_METRICS_LISTEN"] == f"0.0.0.0:{numbers.get(port, port)}"
        with build_opener(ProxyHandler({})).open(f"http://{server.addresses[-1]}{path}") as reply:
            return reply.read().decode()

    def passed_probes(self, server):
        probes = [probe["httpGet"] for name, probe in self.container.items() if "Probe" in name]
        return {probe["path"] for probe in probes if self.get(server, **probe)}


def sidecar():
    return by_kind_and_name((DEPLOY / "kubernetes/sidecar.yaml").read_text())


def test_the_chart_lints():
    result = helm("lint", "--strict", CHART, **MONITORING)
    assert result.returncode == 0, result.stdout


def test_the_default_pod_needs_its_token_and_keeps_its_keys(start, tmp_path):
    pod = Pod(render(config={"filters": {"orders": ORDERS}}))
    server = pod.start(start, tmp_path)
    assert pod.passed_probes(server) == {"/healthz", "/readyz"}
    server.get("/v1/filters").refused(401)
    server.headers["Authorization"] = f"Bearer {pod.files[pod.env['BLOOMGAUGE_TOKEN_FILE']]}"
    assert ORDERS.items() <= server.filter("orders").status()["settings"].items()
    assert server.filter("orders").add("a") == [False]
    assert server.restart(crash=True).filter("orders").check("a") == [True]


def test_a_pod_can_go_without_a_token_and_a_volume(start, tmp_path):
    pod = Pod(render(auth={"enabled": False}, persistence={"enabled": False}))
    assert pod.env["BLOOMGAUGE_NO_AUTH"] == "true"
    server = pod.start(start, tmp_path)
    assert server.filter("orders", **ORDERS).add("a") == [False]
    assert server.events("ready")[0]["stored"] is False


def test_a_pod_takes_its_token_and_certificate_from_existing_secrets(start, tmp_path):
    objects = render(auth={"existingSecret": "mine"}, tls={"existingSecret": "mine"})
    assert "Secret" not in {kind for kind, _ in objects}
    run_tool("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost",
             "-keyout", "tls.key", "-out", "tls.crt", cwd=tmp_path)
    data = {key: (tmp_path / key).read_bytes() for key in ("tls.key", "tls.crt")}
    data = {key: base64.b64encode(text) for key, text in (data | {"token": b"t"}).items()}
    pod = Pod(objects | {("Secret", "mine"): {"data": data}})
    server = pod.start(start, tmp_path)
    assert pod.passed_probes(server) == {"/healthz", "/readyz"}
    run_tool("curl", "--fail", "--noproxy", "*", "--cacert", tmp_path / "tls.crt",
             "--oauth2-bearer", "t", f"https://localhost:{server.port}/v1/filters")


def test_redis_urls_come_from_secrets_and_a_store_allows_replicas():
    pod = Pod(render(replicas=3, store={"existingSecret": "a"}, watch={"existingSecret": "b"},
                     config={"filters": {"orders": ORDERS | {"shared": True}}}))
    assert pod.owner["spec"]["replicas"] == 3
    assert pod.env["BLOOMGAUGE_STORE"] == {"secretKeyRef": {"name": "a", "key": "store"}}
    assert pod.env["BLOOMGAUGE_WATCH"] == {"secretKeyRef": {"name": "b", "key": "watch"}}


@pytest.mark.parametrize("values, named", [
    ({"replicas": 2}, "store.existingSecret"),
    ({"replicas": 2, "store": {"existingSecret": "a"}, "config": {"filters": {"orders": ORDERS}}},
     "config.filters.orders needs shared"),
    ({"image": {}}, "image.repository"),
    ({"persistance": {"enabled": False}}, "persistance"),
    ({"store": {"url": "redis://127.0.0.1"}}, "url"),
])
def test_bad_values_are_refused_by_name(values, named):
    result = helm("template", CHART, **values)
    assert result.returncode != 0 and named in result.stderr


def test_a_changed_config_restarts_the_pods():
    before, after = Pod(render()), Pod(render(config={"filters": {"orders": ORDERS}}))
    assert before.metadata["annotations"] != after.metadata["annotations"]


def test_a_packaged_chart_carries_the_rules_and_dashboards_unchanged(tmp_path):
    run_tool("helm", "package", CHART, "--destination", tmp_path, env=NO_CLUSTER)
    objects = render(chart=tmp_path / f"bloomgauge-{version()}.tgz", **MONITORING)
    assert objects["PrometheusRule", "bloomgauge"]["spec"] == yaml.safe_load(RULES_FILE.read_text())
    files = objects["ConfigMap", "bloomgauge-dashboards"]["data"]
    assert {name: json.loads(text) for name, text in files.items()} == {
        f"bloomgauge-{name}.json": dashboard for name, dashboard in DASHBOARDS.items()}


def test_runbook_links_can_be_made_absolute():
    objects = render(prometheusRule={"enabled": True, "runbookBaseUrl": "https://example.com/x/"})
    linked = RULES_FILE.read_text().replace("runbook_url: ", "runbook_url: https://example.com/x/")
    assert objects["PrometheusRule", "bloomgauge"]["spec"] == yaml.safe_load(linked)


def test_any_release_is_scraped_once_as_the_job_that_the_rules_expect():
    objects = render("a" * 53, **MONITORING)
    assert max(len(name) for _, name in objects) <= 63
    [monitor] = [item["spec"] for (kind, _), item in objects.items() if kind == "ServiceMonitor"]
    [endpoint] = monitor["endpoints"]
    [service] = [
        item for (kind, _), item in objects.items() if kind == "Service"
        and monitor["selector"]["matchLabels"].items() <= item["metadata"]["labels"].items()
        and endpoint["port"] in [port["name"] for port in item["spec"]["ports"]]
    ]
    assert service["spec"]["selector"].items() <= Pod(objects).metadata["labels"].items()
    labels = {rule["targetLabel"]: rule["replacement"] for rule in endpoint["relabelings"]}
    assert labels == {"job": "bloomgauge",
                      "instance": f"${{1}}.{service['metadata']['name']}.default.svc:9470"}


@pytest.mark.parametrize("objects", [render, sidecar])
def test_the_container_is_this_version_and_hardened(objects):
    pod = Pod(objects())
    assert pod.container["image"].endswith(f"/bloomgauge:{version()}")
    assert pod.spec["enableServiceLinks"] is False
    assert {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }.items() <= (pod.spec["securityContext"] | pod.container["securityContext"]).items()


def test_the_sidecar_serves_its_filter_and_every_metric_that_datadog_asks_for(start, tmp_path):
    pod = Pod(sidecar())
    server = pod.start(start, tmp_path)
    assert pod.passed_probes(server) == {"/healthz", "/readyz"}
    orders = server.filter("orders")
    assert orders.add("a", "a") == [False, True]
    orders.check(*map(str, range(100_000)))  # Evidence for a measured rate.

    checks = pod.metadata["annotations"][f"ad.datadoghq.com/{pod.container['name']}.checks"]
    [check] = json.loads(checks)["openmetrics"]["instances"]
    port, path = check["openmetrics_endpoint"].removeprefix("http://%%host%%:").split("/")
    names = {name.removeprefix(check["raw_metric_prefix"]).removesuffix("_total")
             for name, _, _ in Metrics(pod.get(server, port, f"/{path}")).samples}
    assert set(check["metrics"]) <= names
