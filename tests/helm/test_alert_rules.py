"""The rules as shipped, on promtool's clock: each alert waits for its time, and a near miss stays quiet."""

import pytest
import yaml

from sandbox.process import run
from sandbox.services.prometheus import install_prometheus
from tests.support.monitoring import ALERTS, RULES_FILE

pytestmark = pytest.mark.root

H100 = 'gpu_type="h100"'
CARD = 'gpu="0", hostname="a"'
AMD_CARD = 'gpu_id="0", hostname="a"'
FAILURES, STARTS = f"devpod_start_failures_total{{{H100}}}", f"devpod_start_duration_seconds_count{{{H100}}}"
IDLE, WAIT = f"devpod_idle_gpus{{{H100}}}", f"devpod_queue_longest_wait_seconds{{{H100}}}"
HUB = 'up{job="devpod-hub"}'
MINUTES = 130


def rising(step):
    return f"0+{step}x{MINUTES}"


def starts_within(seconds):
    """One a minute."""
    buckets = {le: rising(int(float(le) >= seconds)) for le in ("300", "600", "1200", "+Inf")}
    return {
        f'devpod_start_duration_seconds_bucket{{{H100}, le="{le}"}}': each for le, each in buckets.items()
    }


def restarts(reason):
    return f'devpod_job_restarts_total{{{H100}, reason="{reason}"}}'


def xid(code):
    return {
        f'DCGM_FI_DEV_XID_ERRORS{{{CARD}, err_code="{code}"}}': code,
        f"DCGM_FI_DEV_ROW_REMAP_FAILURE{{{CARD}}}": 0,
    }


# The alert, the minute at which it first fires, and the series.
FIRING = [
    ("DevPodHubNotScraped", 10, {HUB: 0}),
    ("DevPodHubNotScraped", 10, {HUB: 1, 'up{job="devpod-owners"}': 0}),
    ("DevPodHubNotScraped", 10, {HUB: "_"}),
    ("DevPodKubernetesOutOfReach", 5, {"devpod_kubernetes_up": 0}),
    ("DevPodLoopStalled", 5, {"devpod_reconcile_age_seconds": 121, "devpod_kubernetes_up": 1}),
    ("DevPodStartsHeld", 5, {"devpod_starts_held": 1}),
    ("DevPodIdleGpusWhileOthersWait", 60, {IDLE: 2, WAIT: 30}),
    ("DevPodLongWait", 5, {WAIT: 12 * 3600 + 1}),
    ("DevPodStartsFailing", 8, {FAILURES: rising(1), STARTS: 0}),
    ("DevPodSlowStarts", 16, starts_within(1000)),
    ("DevPodJobsLosingNodes", 4, {restarts("node_lost"): rising(1)}),
    ("DevPodActivityUnknown", 120, {f"devpod_unknown_gpus{{{H100}}}": 1}),
    ("DevPodGpuHot", 10, {f"DCGM_FI_DEV_GPU_TEMP{{{CARD}}}": 86}),
    (
        "DevPodGpuHot",
        10,
        {f"gpu_junction_temperature{{{AMD_CARD}}}": 0, f"gpu_edge_temperature{{{AMD_CARD}}}": 96},
    ),
    ("DevPodGpuFault", 1, xid(79)),
    ("DevPodGpuFault", 1, {f"DCGM_FI_DEV_ROW_REMAP_FAILED{{{CARD}}}": 1}),
    ("DevPodGpuFault", 1, {f"amd_gpu_health{{{AMD_CARD}}}": 0}),
    ("DevPodGpuExporterDown", 15, {'up{job="dcgm-exporter"}': 0}),
    ("DevPodGpuExporterDown", 15, {'up{job="exporter-amdgpu-metrics-exporter"}': 0}),
]
QUIET = [
    {HUB: f"1 0x8 1x{MINUTES}", "devpod_kubernetes_up": f"0x3 1x{MINUTES}"},
    {"devpod_reconcile_age_seconds": f"200x3 2x{MINUTES}", "devpod_kubernetes_up": 1},
    {"devpod_starts_held": f"1x2 0x{MINUTES}"},
    {IDLE: 2, WAIT: 0},
    {IDLE: 2, WAIT.replace("h100", "a100"): 30},
    {IDLE: 0, WAIT: 12 * 3600},
    {FAILURES: rising(1), STARTS: rising(2)},
    {FAILURES: f"0x40 1 2x{MINUTES}", STARTS: 0},
    starts_within(500),
    {restarts("preempted"): rising(1), restarts("node_lost"): f"0x70 1 2x{MINUTES}"},
    {f"devpod_unknown_gpus{{{H100}}}": "1x100 0x30"},
    {f"DCGM_FI_DEV_GPU_TEMP{{{CARD}}}": 85, 'amd_gpu_junction_temperature{gpu_id="0", hostname="b"}': 95},
    xid(31),
    {f"amd_gpu_health{{{AMD_CARD}}}": 1, 'gpu_health{job="another-exporter"}': 0},
    {'up{job="node-exporter"}': 0, 'up{job="dcgm-exporter"}': 1},
]


def case(series, *checks):
    """Each check is a minute, a query, and its values by labels."""
    inputs = [
        {"series": name, "values": values if isinstance(values, str) else f"{values}x{MINUTES}"}
        for name, values in ({HUB: 1} | series).items()
    ]
    expectations = [
        {
            "eval_time": f"{minute}m",
            "expr": query,
            "exp_samples": [{"labels": labels, "value": value} for labels, value in samples.items()],
        }
        for minute, query, samples in checks
    ]
    return {"name": str(series), "interval": "1m", "input_series": inputs, "promql_expr_test": expectations}


def check(folder, cases):
    order = [group["name"] for group in yaml.safe_load(RULES_FILE.read_text())["groups"]]
    suite = {"rule_files": [str(RULES_FILE)], "group_eval_order": order, "tests": cases}
    (folder / "cases.yaml").write_text(yaml.safe_dump(suite))
    assert "SUCCESS" in run(install_prometheus().promtool, "test", "rules", folder / "cases.yaml")


def test_each_alert_fires_at_its_minute_and_not_before(tmp_path):
    assert {name for name, _, _ in FIRING} == ALERTS.keys()
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    cases = [
        case(series, (minute - 1, firing, {}), (minute, firing, {f'{{alertname="{name}"}}': 1}))
        for name, minute, series in FIRING
    ]
    check(tmp_path, cases)


def test_near_misses_and_short_troubles_never_fire(tmp_path):
    ever = f'count_over_time(ALERTS{{alertstate="firing"}}[{MINUTES}m])'
    check(tmp_path, [case(series, (MINUTES, ever, {})) for series in QUIET])


def test_instances_of_one_card_go_to_their_own_users_and_other_namespaces_to_none(tmp_path):
    def instance(number, namespace, pod):
        labels = f'{CARD}, GPU_I_ID="{number}", namespace="{namespace}", pod="{pod}"'
        return f"DCGM_FI_PROF_GR_ENGINE_ACTIVE{{{labels}}}"

    def owner(pod, user, hub="hub-1"):
        return f'devpod_pod_gpus{{pod="{hub}", pod_namespace="lab", pod_name="{pod}", user="{user}"}}'

    series = {instance(1, "lab", "a"): 0.25, instance(2, "lab", "b"): 0.5, instance(3, "other", "a"): 1}
    # For a moment, Prometheus knows both the hub's old pod and its new one.
    series |= {owner("a", "ada"): 2, owner("a", "ada", "hub-2"): 2, owner("b", "bob"): 1}
    by_user = {'{user="ada"}': 0.25, '{user="bob"}': 0.5}
    check(tmp_path, [case(series, (1, "sum by (user) (devpod:user_gpu:reading)", by_user))])
