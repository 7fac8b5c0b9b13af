"""The shipped rules, dashboard and values, made ready for a Prometheus that scrapes the sandbox."""

import json
from urllib.parse import urlsplit

import yaml

from sandbox.services.gpu_exporter_formats import FORMATS
from tests.helm.charts import CHART, VALUES, one, render

RULES_FILE = CHART / "files/rules.yaml"
RULES = yaml.safe_load(RULES_FILE.read_text())
ALERTS = {rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"] if "alert" in rule}
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
QUERIES = {
    panel["title"]: [target["expr"] for target in panel["targets"]]
    for panel in DASHBOARD["panels"]
    if panel["type"] != "row"
}
# Thresholds that a test cannot reach in a minute.
EASED = {
    "DevPodLoopStalled": "> 120",
    "DevPodLongWait": "> 12 * 3600",
    "DevPodStartsFailing": ">= 3",
    "DevPodSlowStarts": "> 10 * 60",
    "DevPodJobsLosingNodes": ">= 3",
}


def values_for(chart):
    return yaml.safe_load((VALUES / f"monitoring/{chart}.yaml").read_text())


def impatient_rules():
    """Alerts fire at once. Those of EASED also get a twin, NAMEEased, with a threshold of 0."""
    groups = [
        group | {"rules": [{key: rule[key] for key in rule.keys() - {"for"}} for rule in group["rules"]]}
        for group in RULES["groups"]
    ]
    twins = [
        {"alert": f"{name}Eased", "expr": ALERTS[name]["expr"].replace(threshold, "> 0")}
        | {"annotations": ALERTS[name]["annotations"]}
        for name, threshold in EASED.items()
    ]
    return {"groups": [*groups, {"name": "eased", "rules": twins}]}


def hub_config_for(token):
    """What the JupyterHub chart makes of our values."""
    hub = values_for("jupyterhub")["hub"]
    services = [{"name": name, "api_token": token} for name in hub["services"]]
    roles = [{"name": name, **role} for name, role in hub["loadRoles"].items()]
    return f"c.JupyterHub.services = {services}\nc.JupyterHub.load_roles = {roles}\n"


def hub_scrapes(hub, token):
    """What the Prometheus Operator makes of our ServiceMonitor."""
    monitor = one(render(CHART, values={"monitoring": {"enabled": True}}), "ServiceMonitor")
    target = {"targets": [urlsplit(hub.url).netloc], "labels": {"namespace": hub.namespace, "pod": "hub-1"}}
    return [
        {
            "job_name": endpoint["relabelings"][0]["replacement"],
            "metrics_path": endpoint["path"],
            "authorization": {"credentials": token},
            "static_configs": [target],
        }
        for endpoint in monitor["spec"]["endpoints"]
    ]


def exporter_scrapes(exporter, nodes):
    """Of each vendor's two formats, one is scraped with honorLabels and one without."""
    return [
        {
            "job_name": f"{name}-exporter",
            "honor_labels": name in ("dcgm-4.9", "amd"),
            "static_configs": [
                {
                    "targets": [f"127.0.0.1:{exporter.server_port}"],
                    "labels": {"__metrics_path__": f"/{name}/{node}", "instance": node}
                    | {"namespace": "monitoring", "pod": f"exporter-{node}", "container": "exporter"},
                }
                for node in nodes
            ],
        }
        for name in FORMATS
    ]


def as_grafana_sends(query, hub=".*", user=".*"):
    return query.replace("$hub", hub).replace("$user", user).replace("$__range", "1h")
