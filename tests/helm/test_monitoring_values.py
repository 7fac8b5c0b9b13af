"""What our chart adds for Prometheus and Grafana, and whether the values for the other charts fit it."""

import base64
import json
import re

import pytest

from devpod_spawner.core.hardware.profiling import DEDICATED_LABEL
from tests.helm.charts import (
    CHART,
    NAMESPACE,
    ROOT,
    VALUES,
    Z2JH_CHART,
    needs_z2jh,
    one,
    render,
    values_files,
)
from tests.helm.policies import Network, Pod, selects
from tests.support.monitoring import ALERTS, DASHBOARD, RULES, values_for

GUIDE = (ROOT / "docs/monitoring.md").read_text()


def rendered(**monitoring):
    return render(CHART, values={"monitoring": {"enabled": True, **monitoring}})


def kinds(manifests):
    return {each["kind"] for each in manifests}


def test_a_cluster_without_the_prometheus_operator_gets_nothing_of_it():
    plain = kinds(render(CHART))
    assert kinds(rendered()) - plain == {"ServiceMonitor", "PrometheusRule", "ConfigMap"}
    assert kinds(rendered(rules=False, dashboard=False)) - plain == {"ServiceMonitor"}


def test_the_rules_and_the_dashboard_arrive_whole_and_labelled():
    manifests = rendered(labels={"release": "stack"}, baseUrl="/gpu/")
    rule, config, monitor = (
        one(manifests, kind) for kind in ("PrometheusRule", "ConfigMap", "ServiceMonitor")
    )
    assert rule["spec"] == RULES
    assert [json.loads(text) for text in config["data"].values()] == [DASHBOARD]
    assert {each["metadata"]["labels"]["release"] for each in (rule, config, monitor)} == {"stack"}
    sidecar = values_for("kube-prometheus-stack")["grafana"]["sidecar"]["dashboards"]
    assert config["metadata"]["labels"][sidecar["label"]] == sidecar["labelValue"]
    paths = [each["path"] for each in monitor["spec"]["endpoints"]]
    assert paths == ["/gpu/hub/metrics", "/gpu/hub/devpod/metrics"]


def test_no_two_panels_overlap_or_share_an_id():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)


@pytest.mark.parametrize(
    ("exporter", "gpu_node"),
    [
        ("dcgm-exporter", {"nvidia.com/gpu.present": "true"}),
        ("dcgm-exporter", {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}),
        ("dcgm-exporter", {"karpenter.k8s.aws/instance-gpu-manufacturer": "nvidia"}),
        ("amd-exporter", {"feature.node.kubernetes.io/amd-gpu": "true"}),
        ("amd-exporter", {"amd.com/gpu.product-name": "AMD_Instinct_MI300X"}),
    ],
)
def test_exporters_run_on_gpu_nodes_but_not_on_those_for_profiling(exporter, gpu_node):
    required = values_for(exporter)["affinity"]["nodeAffinity"][
        "requiredDuringSchedulingIgnoredDuringExecution"
    ]

    def runs_on(labels):
        return any(selects(term, labels) for term in required["nodeSelectorTerms"])

    assert runs_on(gpu_node)
    assert runs_on(gpu_node | {DEDICATED_LABEL: "false"})
    assert not runs_on(gpu_node | {DEDICATED_LABEL: "true"})
    assert not runs_on({"kubernetes.io/os": "linux"})


def check_only_prometheus_gets_in(manifests, hub):
    network, prometheus = Network(manifests, NAMESPACE), {"app.kubernetes.io/name": "prometheus"}
    assert network.open(Pod("10.8.0.2", "monitoring", prometheus), hub, 8081)
    assert network.closed(Pod("10.8.0.3", NAMESPACE, prometheus), hub, 8081)
    assert network.closed(Pod("10.8.0.4", "monitoring", {"app.kubernetes.io/name": "grafana"}), hub, 8081)


def test_the_hub_opens_to_prometheus_alone():
    spec = {"podSelector": {}, "policyTypes": ["Ingress"], **values_for("jupyterhub")["hub"]["networkPolicy"]}
    check_only_prometheus_gets_in([{"kind": "NetworkPolicy", "spec": spec}], Pod("10.8.0.1", NAMESPACE, {}))


@needs_z2jh
def test_the_jupyterhub_chart_makes_the_service_and_the_token_that_our_monitor_names():
    theirs = render(Z2JH_CHART, [*values_files(), VALUES / "monitoring/jupyterhub.yaml"])
    monitor = one(rendered(), "ServiceMonitor")["spec"]
    services = [each for each in theirs if each["kind"] == "Service"]
    [service] = [each for each in services if selects(monitor["selector"], each["metadata"]["labels"])]
    for endpoint in monitor["endpoints"]:
        token = endpoint["authorization"]["credentials"]
        assert len(base64.b64decode(one(theirs, "Secret", token["name"])["data"][token["key"]])) >= 32
        assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
    check_only_prometheus_gets_in(theirs, Pod.of(one(theirs, "Deployment", "hub"), "10.8.0.1", NAMESPACE))


def test_the_guide_has_every_alert_and_values_file():
    assert set(re.findall(r"`(DevPod[A-Z]\w+)`", GUIDE)) == ALERTS.keys()
    assert [file.name for file in (VALUES / "monitoring").iterdir() if file.name not in GUIDE] == []
