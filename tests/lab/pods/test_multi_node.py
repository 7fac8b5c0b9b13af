"""Dev pods of two nodes on a real hub."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import yaml
from playwright.sync_api import expect

from devpod_spawner.core import names
from devpod_spawner.core.manifests.placement import timestamp
from tests.support import wait_until
from tests.support.gpu_load import set_load
from tests.support.own_hub import extended_resource, own_hub

HOOKS = """
import asyncio
async def hang_in_mid_start(spawner, pod):
    if spawner.name == "halfway":
        await asyncio.Event().wait()
c.KubeSpawner.after_pod_created_hook = hang_in_mid_start
c.KubeSpawner.delete_grace_period = 2
c.Spawner.poll_interval = 3
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
"""


@pytest.fixture(scope="module")
def hub(sandbox):
    """Two GPUs on each node."""
    with extended_resource(sandbox, dict.fromkeys(sandbox.nodes, 2)) as resource, own_hub(sandbox) as hub:
        settings = {
            "gpu_types": {"toy": {"resource": resource, "cpu_per_gpu": "10m", "memory_per_gpu": "1Gi"}},
            "images": {"bare": sandbox.images.base, "missing": sandbox.images.missing},
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False),
            "multi_node": {"max_nodes": 3},
            "leases": {"leeway": "1s"},
            "quotas": {"users": {"ada": {"gpus": 3}}},
            "idle": {"mode": "report", "sample_every": "1s", "cpu_cores": 4},
        }
        hub.start(f"c.DevPod.update({settings})\n{HOOKS}")
        yield hub


@pytest.fixture(scope="module")
def users(hub):
    return hub.user("ada"), hub.user("bob")


@pytest.fixture
def ada(users):
    """With a pod of two nodes, which the tests that do it no harm share."""
    user = users[0]
    if not any(pod["state"] == "running" for pod in user.api.get("pods").json()):
        said = user.ctl("up", "--gpu", "toy", "--nodes", "2", "--for", "1h").stdout
        assert "on each of 2 nodes" in said
    return user


@pytest.fixture
def bob(users):
    return users[1]


@pytest.fixture
def alone(hub, users):
    """No pod runs before or after the test."""
    hub.clear(*users)
    yield
    hub.clear(*users)


def ask(user, name, **body):
    return user.api.post("pods", json={"name": name, "gpu": "toy", "nodes": 2, **body}).json()


def when(user, state, name="default"):
    return wait_until(lambda: (pod := user.pod(name))["state"] == state and pod, 180, f"{name} to be {state}")


def of_groups(hub, kinds="pods,services,networkpolicies,secrets"):
    return json.loads(hub.kubectl("get", kinds, f"--selector={names.PEERS}", "--output=json"))["items"]


@contextmanager
def leaving_nothing(hub):
    before = {each["metadata"]["uid"] for each in of_groups(hub)}
    yield
    wait_until(lambda: {each["metadata"]["uid"] for each in of_groups(hub)} <= before, 120, "the clean-up")


def test_the_nodes_know_their_places_and_reach_one_another_by_name(sandbox, ada):
    pod = ada.pod()
    assert (pod["nodes"], pod["gpus"], {each["node"] for each in pod["ranks"]}) == (2, 1, set(sandbox.nodes))
    script = """set -e
        getent hosts rank-1 >/dev/null
        echo one >/tmp/note; scp -q /tmp/note rank-1:/tmp/copy; echo shared >~/note
        ssh rank-1 'cat /tmp/copy ~/note; ssh rank-0 hostname'
        for host in $(cut -d' ' -f1 $DEVPOD_HOSTFILE); do ssh $host 'echo $NODE_RANK/$NNODES ${MASTER_ADDR%%.*}'; done
        ssh rank-1 devpodctl ls --json | grep -c '"hostname"'; test ! -e ~/.ssh"""
    done = ada.ssh(script)
    assert done.stdout.splitlines() == ["one", "shared", "rank-0", "0/2 rank-0", "1/2 rank-0", "2"]
    assert done.stderr == ""


def test_host_keys_are_checked_and_the_groups_port_takes_only_the_groups_key(ada):
    script = """cat >/tmp/own; chmod 600 /tmp/own
        ssh -o UserKnownHostsFile=/dev/null rank-1 true
        try() { ssh -F /dev/null -o BatchMode=yes -o HostKeyAlias=devpod-group \\
            -o UserKnownHostsFile=/opt/devpod/run/peers/known_hosts "$@" true 2>&1; echo "exit $?"; }
        try -p 2224 -i /opt/devpod/run/peers/key dev@rank-1
        try -p 2224 -i /tmp/own dev@rank-1
        try -p 2222 -i /opt/devpod/run/peers/key dev@127.0.0.1"""
    done = ada.ssh(script, input=ada.key.read_text())
    assert "Host key verification failed" in done.stderr
    assert [line.partition(": ")[2] or line for line in done.stdout.splitlines()] == [
        "exit 0",
        *("Permission denied (publickey).", "exit 255") * 2,
    ]


def test_a_laptop_reaches_a_peer_and_only_its_owners_does(ada, bob):
    assert ada.ctl("ssh", "--rank", "1", "--", "hostname").stdout == "rank-1\n"
    assert ada.api.post("pods/default/ticket", json={"rank": 2}).json()["reason"] == "no_such_rank"
    assert bob.api.post("pods/default/ticket", json={"rank": 1}).json()["reason"] == "pod_stopped"


def test_all_its_gpus_count(sandbox, hub, ada):
    assert [each["used"] for each in ada.api.get("limits").json()["quotas"] if each["limit"] == "gpus"] == [2]
    assert ada.api.get("gpus").json()[0]["free"] == 2
    [row] = hub.user("admin").api.get("admin/work").json()["items"]
    assert (row["id"], row["gpus"], row["nodes"]) == ("ada/default", 2, sorted(sandbox.nodes))
    [run] = (run for run in ada.api.get("history").json() if not run["ended_at"])
    assert (run["name"], run["gpus"]) == ("default", 2)


def test_what_cannot_work_is_refused_before_anything_is_made(hub, ada):
    assert ask(ada, "more", gpu="toy:2")["reason"] == "over_quota"
    assert ask(ada, "more", nodes=3)["reason"] == "more_than_the_cluster"
    assert ask(ada, "more", nodes=10**9)["reason"] == "too_many_nodes"
    assert [ask(ada, "more", nodes=bad)["field"] for bad in (0, "2", 1.5, True)] == ["nodes"] * 4

    cy = hub.user("cy")
    [home] = (each for each in ask(cy, "default", dry_run=True)["manifests"] if "Claim" in each["kind"])
    home["metadata"]["namespace"] = hub.namespace
    home["spec"] |= {"accessModes": ["ReadWriteOnce"], "storageClassName": "node-bound"}
    hub.kubectl("create", "--filename=-", input=json.dumps(home))
    wait_until(lambda: cy.api.get("queue/forecast?gpu=toy&nodes=2").status_code == 400, what="the claim")
    refused = ask(cy, "default")
    assert refused["reason"] == "disk_not_shared"
    assert home["metadata"]["name"] in refused["message"]
    assert len(of_groups(hub)) == 5


def test_a_dry_run_shows_every_object_and_no_key(ada):
    text = ada.ctl("up", "other", "--gpu", "toy", "--nodes", "2", "--dry-run").stdout
    kinds = [each["kind"] for each in yaml.safe_load_all(text)]
    assert kinds == ["Pod", "Pod", "Secret", "NetworkPolicy", "Service"]
    assert "PRIVATE KEY" not in text


def test_an_extension_reaches_every_node_also_if_the_hub_had_only_begun_it(hub, ada):
    def ends():
        return {pod["metadata"]["annotations"][names.EXPIRES_AT] for pod in of_groups(hub, "pods")}

    [before] = ends()
    extended = ada.api.post("pods/default/extend", json={"by": "10m"}).json()
    assert ends() == {extended["expires_at"]} != {before}
    peer = extended["ranks"][1]["kubernetes_name"]
    hub.kubectl("annotate", "--overwrite", "pod", peer, f"{names.EXPIRES_AT}={before}")
    wait_until(lambda: ends() == {extended["expires_at"]}, what="the peer to follow")


def test_it_is_idle_only_when_every_node_is(hub, ada):
    def activity():
        return ada.pod()["activity"]

    peer = ada.pod()["ranks"][1]
    set_load(hub, peer, 0)
    wait_until(lambda: activity()["state"] == "idle", what="both to be quiet")
    set_load(hub, peer, 90)
    wait_until(lambda: "GPU is busy" in activity()["detail"], what="the peer's load")
    set_load(hub, peer, 0)


@pytest.mark.slow
def test_a_pod_waits_whole_for_one_that_loses_a_peer_and_then_stops(hub, users, ada, bob, browser):
    try:
        check_that_a_pod_that_does_not_fit_whole_waits_and_takes_nothing(hub, bob)
        check_that_a_lost_peer_is_reported_and_the_rest_goes_on(hub, ada, bob, browser)
        check_that_down_frees_it_all_for_the_next_whose_lease_holds_with_the_hub_down(hub, ada, bob)
    finally:
        hub.clear(*users)


def check_that_a_pod_that_does_not_fit_whole_waits_and_takes_nothing(hub, bob):
    answer = hub.hub_api(bob, "POST", "users/bob/server", json={"gpu": "toy:2", "nodes": 2})
    when(bob, "queued")
    pod = wait_until(lambda: (pod := bob.pod())["queue"]["position"] and pod, what="its place")
    assert (pod["nodes"], pod["reason"]) == (2, "no_free_gpus"), answer.text
    assert hub.objects_of(bob, "pods") == []


def check_that_a_lost_peer_is_reported_and_the_rest_goes_on(hub, ada, bob, browser):
    hub.kubectl("delete", "pod", ada.pod()["ranks"][1]["kubernetes_name"])
    [notice] = wait_until(lambda: [n for n in ada.api.get("notices").json() if n["kind"] == "node_lost"])
    assert "lost rank 1. Its pod was deleted" in notice["message"]
    assert "Rank 1 is lost" in ada.ctl("ls").stdout
    assert ada.api.post("pods/default/ticket", json={"rank": 1}).json()["reason"] == "node_lost"
    assert ada.api.post("pods/default/extend", json={"by": "1m"}).json()["state"] == "running"
    assert hub.objects_of(bob, "pods") == []

    with hub.open_page(browser, ada.name) as page:
        expect(page.locator(".devpod-ranks .badge")).to_have_text(["running", "lost"])
        page.goto(f"{hub.url}/hub/spawn/ada/picked")
        page.check("[value='toy:1']")
        page.fill("#devpod-nodes", "3")
        expect(page.locator("#devpod-forecast")).to_contain_text("needs 3 nodes")
        page.click("[type=submit]")
        expect(page.get_by_text("needs 3 nodes").filter(visible=True).first).to_be_visible()


def check_that_down_frees_it_all_for_the_next_whose_lease_holds_with_the_hub_down(hub, ada, bob):
    ada.down()
    ranks = when(bob, "running")["ranks"]
    wait_until(lambda: len(of_groups(hub)) == 5, what="only the next one's objects")
    assert ask(ada, "default", gpu=None, nodes=None, dry_run=True)["manifests"][-1]["kind"] == "Service"
    assert ask(ada, "default", nodes=None, dry_run=True)["manifests"][-1]["kind"] == "Pod"

    assert ask(ada, "halfway", gpu="cpu")["state"] in ("starting", "queued")
    wait_until(lambda: [pod["status"]["phase"] for pod in of_groups(hub, "pods")] == ["Running"] * 4, 180)
    hub.crash()
    theirs = [each["kubernetes_name"] for each in ranks]
    hub.kubectl(
        "annotate", "--overwrite", "pod", *theirs, f"{names.EXPIRES_AT}={timestamp(datetime.now(UTC))}"
    )
    wait_until(
        lambda: [pod["status"]["phase"] for pod in hub.objects_of(bob, "pods")] == ["Succeeded"] * 2, 120
    )

    # So the hub's first poll cannot tell, and takes both pods to be alive.
    with hub.kubernetes_out_of_reach():
        hub.start()
        wait_until(lambda: "Taking ada:halfway to be alive" in hub.log.read_text(), what="the first poll")
    assert when(bob, "stopped")["reason"] == "expired"
    assert [rank["state"] for rank in when(ada, "running", "halfway")["ranks"]] == ["running"] * 2
    wait_until(lambda: names.LOST_RANKS in json.dumps(of_groups(hub, "pods")), what="the end of its start")
    hub.clear(ada)
    wait_until(lambda: not of_groups(hub), 120, "the clean-up")


@pytest.mark.usefixtures("alone")
def test_a_start_that_fails_leaves_nothing(hub, bob):
    with leaving_nothing(hub):
        ask(bob, "default", image="missing")
        assert when(bob, "failed")["reason"] == "image_not_found"

    hub.kubectl("create", "quota", "no-services", "--hard=services=0")
    wait_until(lambda: "used" in json.loads(hub.kubectl("get", "quota", "no-services", "-ojson"))["status"])
    with leaving_nothing(hub):
        assert ask(bob, "default", image="bare")["reason"] == "quota_exceeded"
    hub.kubectl("delete", "quota", "no-services")


@pytest.mark.usefixtures("alone")
def test_a_cull_stops_every_node(hub, bob):
    admin = hub.user("admin")
    with leaving_nothing(hub):
        bob.up("toy", nodes=2, image="bare")
        set_load(hub, bob.pod(), 0)
        set_load(hub, bob.pod()["ranks"][1], 0)
        cull = {"idle_for": "1s", "reason": "A test."}
        freed = wait_until(lambda: admin.api.post("admin/cull", json=cull).json()["gpus"], what="the cull")
        assert freed == {"toy": 2}
        assert when(bob, "stopped")["reason"] == "culled_by_admin"
        wait_until(lambda: not hub.objects_of(bob, "pods"), what="every node to go")
    assert "node_lost" not in [notice["kind"] for notice in bob.api.get("notices").json()]
