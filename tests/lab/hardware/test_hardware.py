"""Profiling and a fabric on a real hub, with a second simulated resource for the network's devices."""

import json
import re
import shlex
from contextlib import ExitStack, contextmanager

import pytest
import yaml
from playwright.sync_api import expect

from devpod_spawner.core import names
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.hardware.profiling import DEDICATED_LABEL
from sandbox.layout import REPO
from tests.support import unique, wait_until
from tests.support.jobs import finished, log_of, submit
from tests.support.own_hub import extended_resource, own_hub

BLOCK = f"example.com/{unique('block')}"
SMALL = {"cpu_per_gpu": "10m", "memory_per_gpu": "1Gi"}
IPC_LOCK, SYS_PTRACE, PERFMON = 1 << 14, 1 << 19, 1 << 38
STATUS = "grep -E '^(Uid|CapEff|NoNewPrivs)' /proc/{}/status"
HOOKS = """
def real_jupyter_for_the_main_pod(spawner):
    if not spawner.name:
        spawner.cmd = ["jupyterhub-singleuser"]
c.Spawner.pre_spawn_hook = real_jupyter_for_the_main_pod
c.Spawner.environment = {"LD_LIBRARY_PATH": "/opt/it's here", "TMPDIR": "/dev/shm"}
c.KubeSpawner.delete_grace_period = 2
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
"""
# What nsys does to sample a CPU, kernel frames included: a software clock on this process.
OPEN_A_COUNTER = """
import ctypes, platform, struct
number = {"x86_64": 298, "aarch64": 241}[platform.machine()]
print(ctypes.CDLL(None).syscall(number, struct.pack("II120x", 1, 128), 0, -1, -1, 0) >= 0)
"""
LOCK_BEYOND_THE_LIMIT = """
import ctypes, resource
resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
print("locked", ctypes.CDLL(None).mlock(ctypes.create_string_buffer(2**20), 2**20) == 0)
"""


@pytest.fixture(scope="module")
def hub(sandbox):
    """Two GPUs and four devices on each node. Both nodes are for profiling, so other hubs prefer neither."""
    with ExitStack() as stack:
        gpu = stack.enter_context(extended_resource(sandbox, dict.fromkeys(sandbox.nodes, 2)))
        device = stack.enter_context(extended_resource(sandbox, dict.fromkeys(sandbox.nodes, 4)))
        stack.callback(sandbox.kubectl, "label", "nodes", *sandbox.nodes, f"{BLOCK}-", f"{DEDICATED_LABEL}-")
        sandbox.kubectl(
            "label", "--overwrite", "nodes", *sandbox.nodes, f"{BLOCK}=a", f"{DEDICATED_LABEL}=true"
        )
        hub = stack.enter_context(own_hub(sandbox))
        hub.gpu, hub.device = gpu, device
        fabric = {
            "devices": {device: 4},
            "ipc_lock": True,
            "annotations": {"example.com/networks": "fast"},
            "env": {"NCCL_IB_HCA": "simulated"},
            "topology_key": BLOCK,
        }
        overlay = yaml.safe_load((REPO / "helm-values/efa-p5.yaml").read_text())["hub"]["config"]["DevPod"]
        settings = {
            "gpu_types": {
                "toy": {"resource": gpu, "fabric": fabric, "tolerations": [{"key": BLOCK}], **SMALL},
                "p5": overlay["gpu_types"]["h100"] | SMALL | {"max_nodes": 2, "gpus_per_node": 8},
            },
            "images": {"torch": sandbox.images.user, "bare": sandbox.images.base},
            "volumes": dict.fromkeys(("data", "cache"), False),
            "profiling": {"groups": [f"{sandbox.github.organization}:perf"]},
            "idle": {"mode": "off"},
        }
        hub.start(f"c.DevPod.update({settings})\n{HOOKS}")
        enforce(hub, "privileged")
        yield hub


@pytest.fixture
def ada(sandbox, hub):
    sandbox.github.set_teams(login := unique("ada"), ["perf"])
    return hub.user(login)


@pytest.fixture
def bob(hub):
    return hub.user()


def enforce(hub, level):
    """Returns once the API server goes by it."""
    hub.kubectl(
        "label", "--overwrite", "namespace", hub.namespace, f"pod-security.kubernetes.io/enforce={level}"
    )
    privileged = ("run", "trial", "--image=none", "--privileged", "--dry-run=server", "--output=name")
    wait_until(lambda: bool(hub.kubectl(*privileged, check=False)) == (level == "privileged"), what=level)


@contextmanager
def another_node(sandbox, hub, block):
    """It has no kubelet, and its taint keeps pods off."""
    name, size = (
        unique("simulated"),
        {hub.gpu: "2", hub.device: "4", "cpu": "8", "memory": "64Gi", "pods": "10"},
    )
    sandbox.kubectl.apply(
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {BLOCK: block, "kubernetes.io/arch": architecture(sandbox)}},
            "spec": {"taints": [{"key": BLOCK, "effect": "NoSchedule"}]},
            "status": {"capacity": size, "conditions": [{"type": "Ready", "status": "True"}]},
        }
    )
    try:
        yield name
    finally:
        sandbox.kubectl("delete", "node", name)


def architecture(sandbox):
    return sandbox.kubectl.get("node", sandbox.nodes[0])["metadata"]["labels"]["kubernetes.io/arch"]


def ask_job(user, **body):
    return user.api.post("jobs", json={"command": ["true"], "gpu": "toy", **body})


def planned(user, **body):
    """The pod template that a job would get."""
    manifests = ask_job(user, dry_run=True, **body).raise_for_status().json()["manifests"]
    return next(each for each in manifests if each["kind"] == "Job")["spec"]["template"]


def rights(status):
    """The uid, the effective capabilities, and whether setuid programs are barred."""
    found = dict(re.findall(r"(Uid|CapEff|NoNewPrivs):\s+(\w+)", status))
    return int(found["Uid"]), int(found["CapEff"], 16), found["NoNewPrivs"] == "1"


def test_profiling_is_refused_outside_the_group_on_every_way_in(hub, bob):
    up = bob.ctl("up", "--gpu", "toy", "--profiling", "--json", check=False)
    assert (up.returncode, "only for members of" in up.stdout + up.stderr) == (1, True)
    job = ask_job(bob, profiling=True)
    assert (job.status_code, job.json()["reason"]) == (403, "profiling_not_allowed")
    spawn = f"users/{bob.name}/server"
    hub.hub_api(bob, "POST", spawn, json={"gpu": "toy", "nodes": 3, "profiling": True})
    assert wait_until(lambda: bob.pod()["reason"], what="the verdict") == "profiling_not_allowed"
    # With no options, the hub repeats the last ones, but not profiling.
    wait_until(lambda: hub.hub_api(bob, "POST", spawn).status_code != 400, what="the next spawn")
    wait_until(lambda: bob.pod()["reason"] == "more_than_the_cluster", what="the rest to be repeated")
    assert ask_job(bob, node_selector={DEDICATED_LABEL: "true"}).json()["reason"] == "not_allowed"
    assert hub.objects_of(bob) == []


def test_a_type_with_no_profiling_node_is_refused_and_another_is_named(ada):
    answer = ada.api.post("pods", json={"gpu": "p5", "profiling": True}).json()
    assert (answer["reason"], "Choose toy" in answer["message"]) == ("no_profiling_nodes", True)


@pytest.mark.parametrize("level", ["restricted", "baseline"])
def test_a_lower_pod_security_level_is_named_before_anything_is_made(hub, ada, level):
    try:
        enforce(hub, level)
        pod = ada.api.post("pods", json={"gpu": "toy", "profiling": True}).json()
        job = ask_job(ada, nodes=2).json()
    finally:
        enforce(hub, "privileged")
    assert pod["reason"] == job["reason"] == "pod_security"
    assert f"Profiling needs PERFMON, which the namespace's Pod Security level, {level}," in pod["message"]
    assert "fast network needs IPC_LOCK" in job["message"]
    assert hub.objects_of(ada) == []


def test_ssh_and_kernels_hold_the_capabilities_as_the_user_on_each_node(hub, ada):
    assert "profiling" in ada.ctl("up", "--gpu", "toy", "--profiling", "--nodes", "2").stdout
    held = (1000, PERFMON | SYS_PTRACE | IPC_LOCK, True)
    try:
        pod = ada.pod()
        assert rights(ada.ssh(STATUS.format("self")).stdout) == held
        on_peer = ada.ssh("ssh rank-1 sh", input=f"{STATUS.format('self')}; echo $NCCL_IB_HCA").stdout
        assert (rights(on_peer), on_peer.split()[-1]) == (held, "simulated")
        assert ada.ssh(f"python3 -c {shlex.quote(OPEN_A_COUNTER)}").stdout == "True\n"
        assert ada.ssh('echo "$LD_LIBRARY_PATH $TMPDIR"').stdout == "/opt/it's here /dev/shm\n"

        kernel = ada.api.post(f"{hub.url}{pod['url']}api/kernels", json={}).raise_for_status().json()["id"]
        its_pid = (
            f"$(grep -l 'kernel-[{kernel[0]}]{kernel[1:]}' /proc/[0-9]*/cmdline | cut -d/ -f3 | head -1)"
        )
        assert rights(ada.ssh(STATUS.format(its_pid)).stdout) == held
    finally:
        ada.down()
    again = ada.api.post("pods", json={"nodes": 1, "dry_run": True}).json()["manifests"][-1]
    assert (again["metadata"]["labels"][names.GPU_TYPE], "nodeSelector" in again["spec"]) == ("toy", False)


def test_a_job_file_asks_for_profiling_and_a_plain_job_has_nothing(ada, tmp_path):
    script = f"{STATUS.format('self')}; python3 -c {shlex.quote(OPEN_A_COUNTER)}"
    plain = submit(ada, script, gpu="toy", image="bare")
    (file := tmp_path / "job.yaml").write_text("gpu: toy\nimage: bare\nprofiling: yes\nsnapshot: no\n")
    said = ada.ctl("run", "--file", file, "--", "sh", "-c", script).stdout
    assert (rights(said), said.split()[-1]) == ((1000, PERFMON | SYS_PTRACE, True), "True")
    assert not finished(ada, plain)["profiling"]
    assert (rights(log_of(ada, plain)), log_of(ada, plain).split()[-1]) == ((1000, 0, True), "False")
    assert sorted(job["profiling"] for job in ada.api.get("jobs").json()) == [False, True]


def test_a_third_node_takes_other_work_first_and_joins_no_job_of_another_domain(sandbox, hub, ada):
    def where(**body):
        return set(planned(ada, **body)["metadata"]["annotations"][names.NODE].split(","))

    with another_node(sandbox, hub, "b") as third:
        wait_until(lambda: where() == {third}, what="other work to go to the third node")
        assert where(profiling=True) < set(sandbox.nodes)
        assert where(nodes=2) == set(sandbox.nodes)
        assert ask_job(ada, nodes=3).json()["reason"] == "more_than_a_domain"


@pytest.mark.timeout(420)
def test_all_reduce_runs_on_two_nodes_that_hold_their_part_of_the_fabric(sandbox, hub, bob):
    program = f"{LOCK_BEYOND_THE_LIMIT}\nimport os; print('hca', os.environ['NCCL_IB_HCA'])\n"
    example = (REPO / "examples/all_reduce.py").read_text()
    wait_for_go = "until [ -e /outputs/go ]; do sleep 0.2; done"
    script = (
        f'python3 -c "$1"; {wait_for_go}; RANK=$NODE_RANK WORLD_SIZE=2 python3 -c "$2" --max-mib 4 --rounds 2'
    )
    job_id = submit(bob, ["sh", "-c", script, "sh", program, example], gpu="toy", nodes=2)

    def ranks():
        pods = [pod for pod in hub.objects_of(bob, "pods") if pod["spec"].get("nodeName")]
        return len(pods) == 2 and pods

    for pod in wait_until(ranks, what="both ranks"):
        assert main_container(pod)["resources"]["limits"][hub.device] == "2"
        assert pod["metadata"]["annotations"]["example.com/networks"] == "fast"
    [outputs] = [each for each in hub.objects_of(bob, "pvc") if "outputs" in each["metadata"]["name"]]
    (sandbox.claim_path(outputs["metadata"]["name"], hub.namespace) / "go").touch()

    job, log = finished(bob, job_id), log_of(bob, job_id)
    assert job["state"] == "succeeded", log
    assert log.count("locked True") == log.count("hca simulated") == 2
    rows = [
        list(map(float, row)) for row in re.findall(r"\] +(\d+) +([\d.]+) +([\d.]+) +([\d.]+)$", log, re.M)
    ]
    assert [mib for mib, *_ in rows] == [1, 4]
    for mib, milliseconds, _, bus in rows:
        assert bus == pytest.approx(mib * 2**20 / milliseconds / 1e6, rel=0.01, abs=0.001)
    assert job["results"] == {"bus_gb_per_s": max(bus for *_, bus in rows)}


def test_devices_that_another_pod_holds_keep_multi_node_work_waiting(sandbox, hub, bob):
    other = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "other", "namespace": hub.namespace},
        "spec": {
            "nodeName": sandbox.nodes[0],
            "terminationGracePeriodSeconds": 0,
            "containers": [
                {"name": "it", "image": sandbox.images.pause, "resources": {"limits": {hub.device: 3}}}
            ],
        },
    }

    def starts_now(nodes):
        return bob.api.get("queue/forecast", params={"gpu": "toy", "nodes": nodes}).json()["starts_now"]

    sandbox.kubectl.apply(other)
    wait_until(lambda: not starts_now(2), what="the devices to count")
    assert starts_now(1)
    assert ask_job(bob, nodes=2, dry_run=True).json()["warnings"]
    hub.kubectl("delete", "pod", "other")
    wait_until(lambda: starts_now(2), what="the devices to be free")


def test_kubernetes_accepts_the_efa_overlays_jobs_and_dev_pods(hub, bob):
    group = bob.api.post("pods", json={"gpu": "p5:8", "nodes": 2, "dry_run": True}).json()["manifests"]
    pods = [planned(bob, gpu="p5:8", nodes=2), *(each for each in group if each["kind"] == "Pod")]
    assert len(pods) == 3
    for pod in pods:
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": pod["spec"]}
        made = hub.kubectl(
            "create", "--dry-run=server", "--output=json", "--filename=-", input=json.dumps(manifest)
        )
        spec = json.loads(made)["spec"]
        limits = main_container({"spec": spec})["resources"]["limits"]
        assert (limits["vpc.amazonaws.com/efa"], limits["hugepages-2Mi"]) == ("32", "5Gi")
        assert "podAffinity" in spec["affinity"]


def test_the_forms_offer_profiling_to_the_group_alone(hub, ada, bob, browser):
    with hub.open_page(browser, bob.name) as page:
        page.goto(f"{hub.url}/hub/spawn")
        expect(page.get_by_label("Stop after")).to_be_visible()
        expect(page.get_by_label("Profiling")).to_have_count(0)
    with hub.open_page(browser, ada.name) as page:
        page.goto(f"{hub.url}/hub/devpod/jobs/new")
        page.get_by_label("Command").fill("true")
        page.get_by_label("GPUs on each node").select_option("toy:1")
        page.get_by_label("Profiling").check()
        page.click("#dry-run")
        expect(page.locator("#manifests")).to_contain_text("PERFMON")

        page.goto(f"{hub.url}/hub/spawn")
        page.check("[value='p5:1']")
        page.get_by_label("Profiling").check()
        expect(page.locator("#devpod-forecast")).to_contain_text("set aside for profiling")
        page.click("[type=submit]")
        wait_until(lambda: ada.pod()["reason"] == "no_profiling_nodes", what="the form's own verdict")
