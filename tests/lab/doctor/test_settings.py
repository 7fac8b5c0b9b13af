"""Settings that do not fit the cluster. The tests are in the order of the hub's configs, as each costs a start."""

import platform
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from devpod_spawner import Client
from sandbox.cluster.storage import PLAIN, storage_class
from tests.client.relays import PrivateCa, Relay
from tests.client.scripted import ScriptedHub
from tests.lab.doctor.findings import HOST, Findings, examine, port_of, probe, probe_objects, probes_under_way
from tests.support import unique, wait_until
from tests.support.breakage import own_nodes
from tests.support.storage import own_class

pytestmark = pytest.mark.slow

# No other test asks for these.
INTEL = "gpu.intel.com/xe"

BROKEN = """
import sys
c.JupyterHub.services = [{"name": "tidy", "command": [sys.executable, "-Sc", "import os, time\\n"
    "parent = os.getppid()\\nwhile os.getppid() == parent: time.sleep(1)", "jupyterhub_idle_culler", "hunter2"]}]
c.KubeSpawner.args = ["--ServerApp.shutdown_no_activity_timeout=600"]
c.KubeSpawner.init_containers = [{"name": "block", "image": "i", "securityContext": {"privileged": True}}]
c.KubeSpawner.node_selector = {"kubernetes.io/os": "linux"}
github = c.DevPodGitHubAuthenticator
github.client_secret = "hunter2"
github.oauth_callback_url = "https://hub.localhost/oauth_callback?key=hunter2"
github.allow_all = True
github.validate_server_cert = False
c.DevPod.accounts = {"sudo": True}
c.DevPod.profiling = {"groups": ["perf"]}
c.DevPod.image_policy = {"architectures": ["amd64"]}
c.DevPod.jobs = {"data_claims": {"no-such-data": []}}
"""


@pytest.fixture(scope="module")
def broken(sandbox, hub, admin, ada, resources, tmp_path_factory):
    """The findings of one hub that has all of these wrong at once."""
    pool, gpu, block = f"example.com/{unique('pool')}", f"example.com/{unique('gpu')}", unique("block")
    ca = PrivateCa(tmp_path_factory.mktemp("ca"))
    with ExitStack() as stack:
        front = stack.enter_context(Relay(port_of(hub), tls=ca.server_context("hub.localhost")))
        refusing = stack.enter_context(own_class(sandbox, many=False, grows=True, snapshots=True))
        sandbox.kubectl.apply(storage_class(block, "ebs.csi.aws.com"))
        stack.callback(sandbox.kubectl, "delete", "storageclass", block)
        sandbox.create_claim("stuck", namespace=hub.namespace, storage_class=refusing)
        sandbox.create_claim("single", namespace=hub.namespace, storage_class=sandbox.node_bound_class)
        volumes = {
            "workspace": {"storage_class": PLAIN, "access_mode": "ReadWriteOnce"},
            "data": {"storage_class": "no-such-class"},
            "cache": {"storage_class": block},
            "outputs": {"storage_class": sandbox.node_bound_class},
            "sets": {"claim": "single"},
            "lost": {"claim": "no-such-claim"},
        }
        groups = {"lab": {"claim": "single"}, "clash": {"mount_path": "/data/clash"}}
        fabric = {"devices": {"example.com/ib": 1}, "ipc_lock": True, "topology_key": "example.com/switch"}
        types = {
            "tainted": {"resource": gpu, "node_selector": {pool: "a"}},
            "mistyped": {"resource": gpu, "node_selector": {pool: "b"}},
            "mixed": {"resource": INTEL, "node_selector": {pool: "c"}},
            "absent": {"resource": f"{gpu}-absent"},
            "amd": {"resource": "amd.com/gpu", "node_selector": {HOST: sandbox.nodes[0]}},
            "huge": {"resource": resources["spare"], "memory_per_gpu": "900Ti"},
            "pairs": {"resource": resources["driverless"], "counts": [2]},
            "fast": {
                "resource": resources["deviceless"],
                "fabric": fabric,
                "runtime_class": "no-such-runtime",
            },
        }
        hub.start(
            f"{BROKEN}c.DevPod.gpu_types = {types}\nc.DevPod.volumes = {volumes}\n"
            f"c.DevPod.group_volumes = {groups}\nc.JupyterHub.subdomain_host = 'https://hub.localhost:{front.port}'"
        )
        events = ("get", "events", "--field-selector=reason=ProvisioningFailed", "--output=name")
        wait_until(lambda: hub.kubectl(*events), what="the provisioner to refuse")
        with own_nodes(sandbox) as add:
            labels = {pool: "a", "kubernetes.io/arch": "arm64"}
            nodes = SimpleNamespace(
                sick=add(labels, {gpu: "7"}, capacity={gpu: "8"}, kubelet="v1.28.9-eks-1", taint="team"),
                bare=add(labels),
                stray=add({"nvidia.com/gpu.present": "true"}),
            )
            for model in ("Max_1100", "Flex_170"):
                add({pool: "c", "gpu.intel.com/product": model}, {INTEL: "1"})
            found = examine(admin)
        users = Findings(Client(f"https://hub.localhost:{front.port}", ada.token, ca_file=ca.file).doctor())
    return SimpleNamespace(found=found, users=users, nodes=nodes, block=block)


def test_nodes_that_do_not_fit_their_types(broken):
    found, nodes = broken.found, broken.nodes
    found.one("fault", "old_kubelet", nodes.sick, "v1.28.9")
    found.one("fault", "no_device_plugin", "absent.resource")
    found.one("warning", "no_device_plugin", nodes.bare, "tainted")
    found.one("warning", "no_device_plugin", nodes.stray, "By their labels")
    found.one("fault", "wrong_resource", "amd.resource to nvidia.com/gpu")
    found.one("warning", "unhealthy_gpus", f"{nodes.sick} (1 of 8)")
    found.one("fault", "no_node_matches", "mistyped", "=a")
    found.one("warning", "mixed_models", "Flex 170, Max 1100")
    found.one("fault", "untolerated_taint", f"kubectl taint node {nodes.sick} team-")
    found.one("fault", "outside_hub_selector", nodes.sick)
    found.one("fault", "out_of_service", nodes.sick)
    found.one("fault", "share_too_large", "huge.memory_per_gpu")
    found.one("fault", "no_count_fits", "pairs.counts")
    found.one("fault", "fabric_missing", "example.com/ib")
    found.one("fault", "topology_label_missing", "example.com/switch")
    found.one("fault", "no_image_for_nodes", "tainted", "arm64")


def test_storage_that_cannot_do_what_the_settings_ask(broken):
    found = broken.found
    found.one("fault", "no_such_class", "no-such-class", "DevPod.volumes.data")
    found.one("fault", "no_read_write_many", broken.block)
    found.one("warning", "read_write_many_unproven", "node-bound")
    found.one("fault", "provisioning_fails", "cannot be ReadWriteMany", "delete pvc stuck")
    for reason in ("binds_immediately", "one_node_disks", "cannot_grow", "no_snapshot_class"):
        found.one("warning", reason, "DevPod.volumes.workspace")
    found.one("fault", "bad_claim", "no-such-claim")
    found.one("warning", "bad_claim", "no-such-data")
    found.one("fault", "bad_claim", "group_volumes.lab", "not ReadWriteMany")
    found.one("warning", "claim_on_one_node", "single")
    found.one("warning", "volume_left_out", "group_volumes.clash")


def test_settings_that_the_cluster_does_not_admit(broken):
    found = broken.found
    found.one("fault", "level_too_strict", "A dev pod needs Pod Security privileged", '"block"')
    found.one("fault", "level_too_strict", "needs Pod Security baseline", "DevPod.accounts.sudo")
    found.one("fault", "level_too_strict", "DevPod.profiling.groups", "enforce=privileged")
    found.one("fault", "level_too_strict", "fast.fabric.ipc_lock")
    found.one("fault", "no_runtime_class", "no-such-runtime")


def test_a_second_culler_and_a_bad_oauth_app_are_found_and_no_secret_is_shown(broken):
    found = broken.found
    found.one("fault", "second_culler", "tidy", "cull.enabled")
    found.one("warning", "jupyter_stops_itself")
    found.one("fault", "bad_credentials", "client_secret")
    found.one("fault", "bad_callback", "/hub/oauth_callback")
    found.one("warning", "open_to_all", "allow_all")
    found.one("warning", "certificate_unchecked")
    assert "hunter2" not in repr(found)


def test_subdomains_need_a_wildcard_certificate(broken):
    assert ("subdomains", "ok") in broken.found.of("ok")
    broken.users.one("fault", "subdomain_unreachable", "*.hub.localhost")


PLAIN_GITHUB = """
c.JupyterHub.authenticator_class = "github"
c.JupyterHub.public_url = "http://hub.example.org"
c.GitHubOAuthenticator.update(
    client_id="id", client_secret="hunter2", allowed_organizations=["lab"], token_url=TOKEN_URL,
    oauth_callback_url="http://hub.example.org/hub/oauth_callback",
)
c.DevPod.gpu_types = {}
c.DevPod.profiling = {"groups": ["perf"]}
def hook(spawner):
    raise KeyError("hunter2")
c.Spawner.pre_spawn_hook = hook
"""


def test_a_restarted_hub_clears_its_probes_and_other_settings_are_judged(sandbox, hub, admin, broken):
    with sandbox.network():
        github = ScriptedHub()
    with github:
        with probes_under_way(hub, admin):
            hub.start(f"TOKEN_URL = '{github.url}token'{PLAIN_GITHUB}")
        wait_until(lambda: not probe_objects(hub), what="the hub to clear the probes")
        github.routes["POST /token"] = {"error": "redirect_uri_mismatch"}
        found = examine(admin)
        github.routes["POST /token"] = (503, "Service Unavailable")
        examine(admin).one("warning", "github_unreachable")
    found.one("fault", "callback_not_registered")
    found.one("warning", "plain_callback")
    found.one("warning", "missing_scope", "read:org")
    found.one("fault", "no_pod_from_settings", "KeyError")
    found.one("warning", "no_profiling_nodes", "kubectl label")
    assert found.of("fault") & {("device_plugin", "no_gpu_types"), ("device_plugin", "no_device_plugin")}
    assert "hunter2" not in repr(found)


NO_APP = """
c.DevPod.accounts = {"users": {"ada": {"uid": 6001}}}
c.DevPodGitHubAuthenticator.update(
    client_secret="", allowed_organizations=[], oauth_callback_url="https://old.example.org/hub/oauth_callback"
)
"""


def test_an_unset_oauth_app_unlabelled_gpus_and_an_image_that_cannot_be_pulled(sandbox, hub, admin, broken):
    hub.start(f"{NO_APP}c.DevPod.ssh = {{'image': '{sandbox.images.missing}'}}")
    with own_nodes(sandbox) as add:
        unlabelled = add({}, {INTEL: "1"})
        found = examine(admin)
    found.one("warning", "unknown_model", unlabelled, "intel-gpu")
    found.one("warning", "images_choose_groups", "containerd 2.0")
    found.one("fault", "no_credentials")
    found.one("warning", "nobody_allowed")
    found.one("warning", "callback_elsewhere", hub.url)
    probe(admin, gpus=False).one("fault", "probe_failed", sandbox.images.missing, "DevPod.ssh.image")
    assert not probe_objects(hub)


ANY_PASSWORD = """
from tornado.web import HTTPError
c.JupyterHub.authenticator_class = "dummy"
c.DevPod.ssh = {"image": "sshd", "architectures": ["arm64" if IS_AMD64 else "amd64"]}
def hook(spawner):
    raise HTTPError(403)
c.Spawner.pre_spawn_hook = hook
"""


def test_a_hub_that_takes_any_password_and_gives_its_admin_no_pod(hub, admin, broken):
    hub.start(f"IS_AMD64 = {platform.machine() == 'x86_64'}{ANY_PASSWORD}")
    found = examine(admin)
    found.one("fault", "no_authentication", "devpod-github")
    found.one("skipped", "not_for_you")
    found.one("fault", "no_image_for_nodes", "DevPod.ssh.architectures")
