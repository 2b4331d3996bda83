"""The Helm chart and the sidecar example: rendered, then run as processes, with no cluster."""

import base64
import itertools
import json
import os
import re
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from deployment import DEPLOY, start_container, version
from harness import Metrics, require_program, run_cli
from monitoring import DASHBOARDS, RULES_FILE, run_tool
from test_access import make_certificate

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
    make_certificate(tmp_path, "tls")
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
    ({"config": {"filters": {"orders": {"capcity": 1}}}}, "capcity"),
    ({"config": {"filters": {"my orders": {}}}}, "my orders"),
    ({"config": {"filters": {"a": {}}, "caches": {"a": {"capacity": 1}}}}, "share a name"),
    ({"config": {"filters": {"orders": {"shared": True}}}}, "orders is shared"),
    ({"prometheusRule": {"enabled": True, "disabledAlerts": ["BloomgaugeDwon"]}}, "BloomgaugeDwon"),
    ({"networkPolicy": {"apiFrom": [{"podSelecter": {}}]}}, "podSelecter"),
])
def test_bad_values_are_refused_by_name(values, named):
    result = helm("template", CHART, **values)
    assert result.returncode != 0 and named in result.stderr


@pytest.mark.parametrize("section, definition", [("filters", "filter"), ("caches", "cache")])
def test_the_chart_takes_exactly_the_settings_that_the_server_does(tmp_path, section, definition):
    def complaint(settings):
        (tmp_path / "config.json").write_text(json.dumps({section: {"a": settings}}))
        return run_cli("check-config", tmp_path / "config.json").stderr

    def listed(after, settings):
        return re.split(", | and ", re.search(f"{after} ([a-z_, ]+)", complaint(settings))[1])

    fields = listed("takes", {"unknown": 1})
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["definitions"][definition]["properties"]) == set(fields)

    choices = {field: listed("one of", {field: "?"})
               for field in ("kind", "when_full", "skip_log") if field in fields}
    values = [None, False, -1, 0.5, 1000, "soon", "none", "random", "1h30m", "512MiB"]
    cases = [ORDERS | {field: value} for field in fields
             for value in values + choices.get(field, [])]
    for sizes, kind, policy, window in itertools.product(
        [{}, {"capacity": 10}, {"fp_rate": 0.1}, ORDERS],
        [{}, *({"kind": kind} for kind in choices["kind"])],
        [{}, *({"when_full": policy} for policy in choices["when_full"])],
        [{}, {"window": "1h"}] if "window" in fields else [{}],
    ):
        cases.append(sizes | kind | policy | window)
    entries = {f"case{i}": settings for i, settings in enumerate(cases)}
    refused = set(re.findall(r"case\d+", helm("template", CHART, config={section: entries}).stderr))
    assert 0 < len(refused) < len(cases)
    assert [settings for name, settings in entries.items()
            if (name in refused) != bool(complaint(settings))] == []


def test_an_extra_volume_reaches_the_server(start, tmp_path):
    objects = render(
        extraVolumes=[{"name": "readers", "secret": {"secretName": "readers"}}],
        extraVolumeMounts=[{"name": "readers", "mountPath": "/etc/readers"}],
        extraEnv=[{"name": "BLOOMGAUGE_READ_TOKEN_FILE", "value": "/etc/readers/token"}])
    pod = Pod(objects | {("Secret", "readers"): {"data": {"token": base64.b64encode(b"r")}}})
    pod.start(start, tmp_path).get("/v1/filters", headers={"Authorization": "Bearer r"}).ok()


def test_spreading_and_the_disruption_budget_select_the_releases_pods():
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    own = spread | {"labelSelector": {"matchLabels": {"team": "a"}}}
    objects = render(topologySpreadConstraints=[spread, own], priorityClassName="high",
                     podDisruptionBudget={"enabled": True})
    pod = Pod(objects)
    selector = pod.owner["spec"]["selector"]
    assert pod.spec["topologySpreadConstraints"] == [spread | {"labelSelector": selector}, own]
    assert pod.spec["priorityClassName"] == "high"
    assert objects["PodDisruptionBudget", "bloomgauge"]["spec"] == {
        "maxUnavailable": 1, "selector": selector}
    assert not {"PodDisruptionBudget", "NetworkPolicy"} & {kind for kind, _ in render()}


def test_the_network_policy_opens_a_port_only_to_its_peers():
    def peers(**values):
        objects = render(networkPolicy={"enabled": True, **values})
        policy = objects["NetworkPolicy", "bloomgauge"]["spec"]
        assert policy["podSelector"] == Pod(objects).owner["spec"]["selector"]
        numbers = {port["name"]: port["containerPort"] for port in Pod(objects).container["ports"]}
        return {numbers[port["port"]]: rule["from"]
                for rule in policy["ingress"] for port in rule["ports"]}

    assert peers() == {9470: [{"podSelector": {}}], 9471: [{"namespaceSelector": {}}]}
    workers = [{"podSelector": {"matchLabels": {"app": "worker"}}}]
    assert peers(apiFrom=workers, metricsFrom=[]) == {9470: workers}


def test_disabled_alerts_are_left_out_and_the_other_rules_stay(tmp_path):
    def rules_of(spec):
        return [rule for group in spec["groups"] for rule in group["rules"]]

    rules = rules_of(yaml.safe_load(RULES_FILE.read_text()))
    alerts = [rule["alert"] for rule in rules if "alert" in rule]
    for disabled in (alerts[1:3], alerts):
        objects = render(prometheusRule={"enabled": True, "disabledAlerts": disabled})
        spec = objects["PrometheusRule", "bloomgauge"]["spec"]
        assert rules_of(spec) == [rule for rule in rules if rule.get("alert") not in disabled]
        assert all(group["rules"] for group in spec["groups"])
        (tmp_path / "rules.yml").write_text(json.dumps(spec))
        run_tool("promtool", "check", "rules", tmp_path / "rules.yml")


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


def test_runbook_and_dashboard_links_can_be_made_absolute():
    objects = render(prometheusRule={"enabled": True, "runbookBaseUrl": "https://example.com/x/",
                                     "dashboardBaseUrl": "https://example.com"})
    linked = RULES_FILE.read_text().replace("runbook_url: ", "runbook_url: https://example.com/x/")
    linked = linked.replace("/d/bloomgauge-", "https://example.com/d/bloomgauge-")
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
