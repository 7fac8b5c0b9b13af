"""One small lab under a real Prometheus: every dashboard query, every rule, `top` and the dashboard's chart.

It is one story, since counters and alerts build up. ada's pod works on 2 GPUs, and bob has an idle pod and a job.
"""

import json
import re
import secrets
from contextlib import ExitStack, closing, suppress

import httpx
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from devpod_spawner import Client
from sandbox.process import run
from sandbox.services.gpu_exporter import gpu_exporter
from sandbox.services.gpu_exporter_formats import FORMATS
from sandbox.services.prometheus import install_prometheus, temporary_prometheus
from tests.support import monitoring, wait_until
from tests.support.gpu_load import load_script, set_load
from tests.support.jobs import finished, job_when, submit
from tests.support.own_hub import extended_resource, own_hub

MIB = 2**20
TOKEN = secrets.token_hex()
ON_EACH_NODE = 3


class Lab:
    def __init__(self, hub, exporter, prometheus):
        self.hub, self.exporter, self.prometheus = hub, exporter, prometheus
        self.ada, self.bob = hub.user(), hub.user()
        self.panels_checked, self.alerts_fired = set(), set()

    def scrape(self, path="metrics", token=TOKEN):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.get(f"{self.hub.url}/hub/{path}", headers=headers, trust_env=False, timeout=60)

    def values(self, query, **variables):
        """By the values of each series' labels, in the order of their names."""
        found = self.prometheus.query(monitoring.as_grafana_sends(query, **variables))
        return {" ".join(labels[name] for name in sorted(labels)): value for labels, value in found}

    def shows(self, title, *expected, **variables):
        def look():
            return [self.values(query, **variables) for query in monitoring.QUERIES[title]]

        settles(look, list(expected), title)
        self.panels_checked.add(title)

    def alerts(self):
        return self.prometheus.get("alerts")["alerts"]

    def fires(self, **summaries):
        """These alerts with these summaries, and no others but eased twins, which stay on once they fire."""

        def look():
            found = {each["labels"]["alertname"]: each["annotations"]["summary"] for each in self.alerts()}
            return {
                name: summaries[name] if re.fullmatch(summaries.get(name, ""), text) else text
                for name, text in found.items()
                if name in summaries or not name.endswith("Eased")
            }

        settles(look, summaries, "the alerts")
        self.alerts_fired |= {name.removesuffix("Eased") for name in summaries}


def settles(look, expected, what):
    with suppress(AssertionError):
        wait_until(lambda: look() == expected, 90)
        return
    assert look() == expected, what


@pytest.fixture
def lab(sandbox):
    counts = dict.fromkeys(sandbox.nodes, ON_EACH_NODE)
    with extended_resource(sandbox, counts) as resource, own_hub(sandbox) as hub, ExitStack() as stack:
        h100 = {"resource": resource, "cpu_per_gpu": "50m", "memory_per_gpu": "512Mi", "memory_gb": 80}
        settings = {
            "gpu_types": {"h100": h100 | {"counts": [1, 2, 3]}},
            "images": {"usual": {"image": sandbox.images.user}, "gone": {"image": sandbox.images.missing}},
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False),
            "idle": {"sample_every": "1s"},
        }
        config = f"c.DevPod.update({settings})\n{monitoring.hub_config_for(TOKEN)}"
        hub.start(config)
        exporter = stack.enter_context(gpu_exporter(sandbox.kubeconfig, hub.namespace, resource, counts))
        scrapes = monitoring.hub_scrapes(hub, TOKEN) + monitoring.exporter_scrapes(exporter, sandbox.nodes)
        lab = Lab(
            hub, exporter, stack.enter_context(temporary_prometheus(scrapes, monitoring.impatient_rules()))
        )
        lab.config = config
        # Counters must be seen at 0 before anything happens.
        lab.shows("Held", {"": 0})

        lab.adas = lab.ada.up("h100:2")
        set_load(hub, lab.adas, 60, 40_000)
        lab.bobs = lab.bob.up("h100:2")
        set_load(hub, lab.bobs, 0, 1000)
        lab.job = submit(lab.bob, f"{load_script(30, 500)} && exec sleep 3600", gpu="h100")
        job = job_when(lab.bob, lab.job, lambda job: job["state"] == "running", "its start")
        lab.job_node = job["node"]
        yield lab


def check_the_dashboard_has_each_exporters_figures_by_user_and_by_node(lab, name):
    ada, bob = lab.ada.name, lab.bob.name
    lab.exporter.serving = {name}
    sources = 'count by (job) (devpod:exporter:reading{reading="use_ratio"})'
    settles(lambda: lab.values(sources), {f"{name}-exporter": 6}, "the source")

    lab.shows("GPU use by user", {ada: pytest.approx(0.6), bob: pytest.approx(0.1)})
    lab.shows("GPU memory by user", {ada: 80_000 * MIB, bob: 2500 * MIB})
    lab.shows("Temperature by user", {ada: 72, bob: 51})
    lab.shows("Power by user", {ada: 920, bob: 480})
    lab.shows("Power by user", {bob: 480}, user=bob)
    lab.shows("Power by user", {}, hub="another")

    adas, bobs = lab.adas["node"], lab.bobs["node"]
    with_ada = lab.job_node == adas
    use = {adas: pytest.approx(0.5 if with_ada else 0.4), bobs: pytest.approx(0 if with_ada else 0.1)}
    lab.shows("GPU use by node", use)
    lab.shows("Temperature by node", {adas: 72, bobs: 30 if with_ada else 51})
    lab.shows("Power by node", {adas: 1200 if with_ada else 1020, bobs: 300 if with_ada else 480})


def check_the_hub_counts_gpus_and_nothing_fires_in_a_healthy_lab(lab):
    for title, value in {"GPUs": 6, "Held": 5, "Idle": 2, "Free": 1, "Waiting": 0, "Longest wait": 0}.items():
        lab.shows(title, {"": value})
    lab.shows("GPUs by type", {"h100": 6}, {"h100": 5}, {"h100": 2})
    lab.shows("GPUs held by user", {lab.ada.name: 2, lab.bob.name: 3})
    lab.shows("Idle GPUs by user", {lab.ada.name: 0, lab.bob.name: 2})
    lab.fires()

    offered = {}
    for variable in monitoring.DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found = lab.prometheus.get(
            f"label/{label}/values", **{"match[]": monitoring.as_grafana_sends(series)}
        )
        offered[variable["name"]] = set(found)
    assert offered == {"hub": {lab.hub.namespace}, "user": {lab.ada.name, lab.bob.name}}


def check_the_hubs_metrics_are_well_formed_and_name_nobody(lab):
    text = lab.scrape().text
    ours = "".join(line for line in text.splitlines(keepends=True) if re.match(r"(# \w+ )?devpod_", line))
    assert run(install_prometheus().promtool, "check", "metrics", input=ours) == ""
    samples = [sample for family in text_string_to_metric_families(ours) for sample in family.samples]
    assert {name for each in samples for name in each.labels} == {
        "gpu_type",
        "kind",
        "reason",
        "outcome",
        "le",
    }
    assert not [word for word in (lab.ada.name, lab.bob.name, lab.job) if word in ours]
    assert "jupyterhub_running_servers 2" in text

    assert lab.ada.name in lab.scrape("devpod/metrics").text
    for token in (None, lab.bob.token):
        assert lab.scrape("devpod/metrics", token).status_code == 403


def check_top_shows_each_user_their_own_pods_and_jobs(lab):
    def figures(rows):
        return [(row["kind"], row["name"], row["gpu_percent"], row["gpu_memory_bytes"]) for row in rows]

    bobs = [("pod", "default", 0, 2000 * MIB), ("job", lab.job, 30, 500 * MIB)]
    settles(lambda: figures(lab.bob.api.get("top").json()), bobs, "bob's")
    # Each look shows the latest sample alone, so each waits for its figures.
    settles(lambda: figures(json.loads(lab.bob.ctl("top", "--json").stdout)), bobs, "bob's as JSON")
    table = [
        ["NAME", "KIND", "GPUS", "USE", "GPU", "MEMORY"],
        ["default", "pod", "h100:2", "60%", "78.1/160", "GiB"],
    ]
    settles(
        lambda: [line.split()[:6] for line in lab.ada.ctl("top").stdout.splitlines()], table, "ada's table"
    )

    client = Client(lab.hub.url, lab.ada.token)
    settles(lambda: [use.history[-1] for use in client.top()], [60], "ada's history")
    assert len(Client(lab.hub.url, lab.bob.token).top(limit=1)) == 1


def check_the_hubs_dashboard_charts_only_the_users_own_use(lab, browser):
    with closing(lab.hub.open_page(browser, lab.bob.name)) as page:
        expect(page.locator("[data-use]")).to_have_count(2)
        expect(page.locator("[data-use=default]")).to_contain_text(
            "0% now · mean 0%, peak 0% · memory 2 GiB of 160"
        )
        job = page.locator(f"[data-use={lab.job}]")
        expect(job).to_contain_text("30% now")
        expect(job.get_by_role("img")).to_have_attribute("aria-label", re.compile("peak 30%"))
        # The plot is 100 high, from 100% at 1 down to 0% at 99, and the line ends at its right edge.
        expect(job.locator(".gpu-use-line")).to_have_attribute("d", re.compile(r" 69\.6H480\.0$"))


def check_a_wait_shows_and_warns_while_gpus_are_idle(lab):
    waiting = submit(lab.ada, "true", gpu="h100:2", nodes=2)
    lab.shows("Waiting", {"": 1})
    lab.shows("Queue", {"cpu": 0, "h100": 1}, {"cpu": 0, "h100": 4})
    [longest] = monitoring.QUERIES["Longest wait"]
    assert 0 < wait_until(lambda: lab.values(longest).get("")) < 120
    lab.fires(
        DevPodIdleGpusWhileOthersWait="2 h100 GPUs are idle while requests wait for that type.",
        DevPodLoopStalledEased=r"A step of the hub's loop has not run to its end for [\d.mu ]+s\.",
        DevPodLongWaitEased=r"A request for h100 has waited [\d.ms ]+s\.",
    )
    lab.ada.api.post(f"jobs/{waiting}/cancel").raise_for_status()
    lab.shows("Waiting", {"": 0})
    lab.fires()


def check_a_hot_or_broken_gpu_fires(lab):
    gpu = f"GPU [0-2] of {lab.adas['node']}"
    set_load(lab.hub, lab.adas, 100)
    lab.fires(DevPodGpuHot=f"{gpu} is at 100 °C.")
    set_load(lab.hub, lab.adas, "mig")
    lab.exporter.serving = {"dcgm-4.8"}
    instances = 'count by (user) (devpod:user_gpu:reading{reading="use_ratio", GPU_I_ID="0"})'
    settles(lambda: lab.values(instances), {lab.ada.name: 2}, "MIG instances")
    set_load(lab.hub, lab.adas, "fail")
    for name in FORMATS:
        lab.exporter.serving = {name}
        broken = 'count by (job) (devpod:exporter:reading{reading="fault"} == 1)'
        settles(lambda query=broken: lab.values(query), {f"{name}-exporter": 2}, name)
    lab.fires(
        DevPodGpuFault=f"{gpu} reports a hardware fault.",
        DevPodActivityUnknown="The use of 2 held h100 GPUs is not known.",
    )
    assert lab.ada.api.get("top").json()[0]["gpu_percent"] is None
    set_load(lab.hub, lab.adas, 60)
    lab.fires()


def check_outcomes_restarts_culls_and_failed_starts_are_each_counted_once(lab):
    cull = {"idle_for": "1s", "reason": "A test."}
    culled = lab.hub.user("admin").api.post("admin/cull", json=cull).raise_for_status().json()
    assert culled["gpus"] == {"h100": 2}
    jobs = [submit(lab.ada, script, gpu="h100") for script in ("true", "exit 3")]
    lab.bob.api.post("pods", json={"name": "broken", "gpu": "cpu", "image": "gone"})
    assert lab.bob.api.post("pods", json={"name": "refused", "gpu": "v100"}).is_client_error
    assert [finished(lab.ada, job)["state"] for job in jobs] == ["succeeded", "failed"]

    rank = lab.hub.kubectl("get", "pods", f"--selector=devpod-spawner.io/job={lab.job}", "--output=name")
    name = rank.strip().removeprefix("pod/")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{lab.hub.namespace}/pods/{name}/eviction"
    lab.hub.kubectl("create", f"--raw={path}", "--filename=-", input=json.dumps(eviction))

    lab.shows("Job outcomes", {"succeeded": 1, "failed exit_code": 1, "cancelled": 1})
    lab.shows("Job restarts", {"node_lost": 1})
    lab.shows("Culls", {"admin": 1})
    lab.shows("Failed starts", {"image_not_found": 1})
    turns, starts = "sum by (kind) (devpod_queue_wait_seconds_count)", "devpod_start_duration_seconds_count"
    settles(lambda: lab.values(turns), {"pod": 3, "job": 4}, "the turns")
    settles(lambda: lab.values(f"sum by (kind) ({starts})"), {"pod": 2, "job": 4}, "the starts")
    lab.fires(
        DevPodStartsFailingEased="Most starts on cpu have failed in the last 30 minutes.",
        DevPodJobsLosingNodesEased="Jobs on h100 keep losing their nodes.",
        DevPodSlowStartsEased=r"The median start on h100 takes [\d.ms ]+s\.",
    )

    plausible = dict.fromkeys(("pod", "job"), pytest.approx(60.001, abs=60))
    lab.shows("Wait for a turn", plausible, plausible)
    lab.shows("Start time", plausible, plausible)


def check_what_cannot_be_reached_fires(lab):
    lab.exporter.is_down = True
    lab.fires(DevPodGpuExporterDown=r"The GPU exporter at node\d does not answer.")
    lab.exporter.is_down = False
    with lab.hub.kubernetes_out_of_reach():
        lab.fires(DevPodKubernetesOutOfReach="The hub cannot watch Kubernetes.")
        text = lab.scrape().raise_for_status().text
        assert 'devpod_culls_total{gpu_type="h100",reason="admin"} 1' in text
        assert "devpod_held_gpus" not in text
    lab.hub.crash()
    lab.fires(DevPodHubNotScraped="Prometheus cannot read devpod-(hub|owners).")


def check_a_hub_that_starts_no_work_fires(lab):
    lab.hub.kubectl("delete", "networkpolicy", "devpod-spawner-users")
    lab.hub.start(f"{lab.config}\nc.DevPod.accept_unenforced_network_policies = False")
    wait_until(lambda: "DevPodStartsHeld" in {each["labels"]["alertname"] for each in lab.alerts()})
    lab.alerts_fired.add("DevPodStartsHeld")


def check_every_panel_and_every_rule_has_been_seen_at_work(lab):
    assert lab.panels_checked == monitoring.QUERIES.keys()
    assert lab.alerts_fired == monitoring.ALERTS.keys()
    rules = [rule for group in lab.prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    assert "Evaluating rule failed" not in lab.prometheus.log.read_text()


@pytest.mark.timeout(600)
def test_prometheus_sees_all_that_happens_in_a_lab(lab, browser):
    for name in FORMATS:
        check_the_dashboard_has_each_exporters_figures_by_user_and_by_node(lab, name)
    check_the_hub_counts_gpus_and_nothing_fires_in_a_healthy_lab(lab)
    check_the_hubs_metrics_are_well_formed_and_name_nobody(lab)
    check_top_shows_each_user_their_own_pods_and_jobs(lab)
    check_the_hubs_dashboard_charts_only_the_users_own_use(lab, browser)
    check_a_wait_shows_and_warns_while_gpus_are_idle(lab)
    check_a_hot_or_broken_gpu_fires(lab)
    check_outcomes_restarts_culls_and_failed_starts_are_each_counted_once(lab)
    check_what_cannot_be_reached_fires(lab)
    check_a_hub_that_starts_no_work_fires(lab)
    check_every_panel_and_every_rule_has_been_seen_at_work(lab)
