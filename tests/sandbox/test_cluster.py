"""The cluster behaves as the other tests assume."""

import socket
import subprocess

import pytest

from devpod_spawner.core import names
from sandbox.errors import SandboxError
from sandbox.kubectl import Kubectl
from tests.sandbox.pods import Pod
from tests.support import unique, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def namespace(sandbox):
    with sandbox.new_namespace() as created:
        yield created


@pytest.fixture(scope="module")
def hub_kubectl(tools, namespace):
    return Kubectl(tools.clients, namespace.kubeconfig)


@pytest.fixture
def run_pod(sandbox, namespace):
    def run(script, image=sandbox.images.base, **options):
        return Pod(sandbox.kubectl, namespace.name, script, image, **options)

    return run


def test_a_change_to_its_claim_makes_the_scheduler_try_a_pod_again(sandbox, namespace, run_pod):
    claim = unique("unbound")
    sandbox.create_claim(claim, namespace=namespace.name, storage_class="absent")
    pod, log = run_pod("true", claim=claim), sandbox.embedded.layout.log("scheduler")
    assert "unbound immediate" in wait_until(pod.scheduling_problem)

    def tries():
        return log.read_text().count(f'pod="{namespace.name}/')

    for value in ("first", "second"):
        before, mark = tries(), f"{names.SCHEDULER_WOKEN_AT}={value}"
        sandbox.kubectl("annotate", "pvc", claim, mark, "--overwrite", f"--namespace={namespace.name}")
        wait_until(lambda: tries() > before, what="another try")  # noqa: B023
    pod.delete()


def test_each_pod_gets_gpus_of_its_own(run_pod):
    pods = [run_pod("echo $SIMULATED_GPUS; exec sleep 600", gpus=count, node="node1") for count in (1, 2)]
    one, two = (set(wait_until(pod.log).strip().split(",")) for pod in pods)
    for pod in pods:
        pod.delete()
    assert (len(one), len(two), one & two) == (1, 2, set())


def test_a_pods_gpus_come_with_a_driver_whose_load_can_be_set(run_pod):
    pod = run_pod("PATH=/usr/local/nvidia/bin:$PATH; gpu-load 90 4096 && nvidia-smi", gpus=2)
    wait_until(lambda: pod.log().count("90 % used, 4096 MiB held") == 2)
    pod.delete()


def test_nodes_look_like_h100_machines_in_two_zones(sandbox):
    nodes = sandbox.kubectl.get("nodes")["items"]
    labels = [node["metadata"]["labels"] for node in nodes]
    assert [node["status"]["allocatable"]["nvidia.com/gpu"] for node in nodes] == ["8", "8"]
    assert {label["nvidia.com/gpu.product"] for label in labels} == {"NVIDIA-H100-80GB-HBM3"}
    assert len({label["topology.kubernetes.io/zone"] for label in labels}) == 2


def test_a_shared_claim_is_one_disk_on_both_nodes_and_goes_when_deleted(sandbox, namespace, run_pod):
    sandbox.create_claim("shared", namespace=namespace.name)
    writer = run_pod("echo hello >/disk/note", claim="shared", node="node1")
    writer.result()
    reader = run_pod("cat /disk/note", claim="shared", node="node2")
    assert reader.result() == "hello\n"

    folder = sandbox.claim_path("shared", namespace.name)
    writer.delete()
    reader.delete()
    sandbox.kubectl("delete", "pvc", "shared", f"--namespace={namespace.name}")
    wait_until(lambda: not folder.exists(), what="the folder to be reclaimed")


def test_a_node_bound_claim_draws_later_pods_to_its_node(sandbox, namespace, run_pod):
    sandbox.create_claim("bound", namespace=namespace.name, storage_class=sandbox.node_bound_class)
    run_pod("touch /disk/note", claim="bound", node="node2").result()
    elsewhere = run_pod("true", claim="bound", node="node1")
    assert "PersistentVolume's node affinity" in wait_until(elsewhere.scheduling_problem)
    assert run_pod("ls /disk", claim="bound").result() == "note\n"


def test_a_full_disk_takes_no_byte_until_a_file_is_deleted(sandbox, namespace, run_pod):
    sandbox.create_claim("full", namespace=namespace.name)
    (sandbox.claim_path("full", namespace.name) / "old").write_text("kept\n")
    script = "cd /disk; cat old; echo x | tee new 2>&1 >/dev/null; rm -f filler; echo freed >new; cat new"
    with sandbox.full_disk("full", namespace.name):
        assert run_pod(script, claim="full").result() == "kept\ntee: new: No space left on device\nfreed\n"


def test_a_root_owned_disk_is_not_writable(sandbox, namespace, run_pod):
    sandbox.create_claim("locked", namespace=namespace.name)
    with sandbox.root_owned_disk("locked", namespace.name):
        assert "Permission denied" in run_pod("touch /disk/x || true", claim="locked").result()


def test_a_missing_image_is_not_found(sandbox, run_pod):
    pod = run_pod("true", image=sandbox.images.missing)
    assert "not found" in wait_until(pod.pull_problem)
    pod.delete()


def test_a_rebuilt_image_replaces_the_old_one_on_both_nodes(sandbox, run_pod, tmp_path):
    dockerfile = tmp_path / "Dockerfile"
    dockerfile.write_text('ARG BASE_IMAGE\nFROM $BASE_IMAGE\nARG VERSION\nRUN echo "$VERSION" >/version\n')
    for version in ("1", "2"):
        image = sandbox.builder.build("rebuilt", dockerfile, sandbox.builder.base(), {"VERSION": version})
        sandbox.load_images(image)
        pods = [run_pod("cat /version", image=image.reference, node=node) for node in sandbox.nodes]
        assert [pod.result() for pod in pods] == [f"{version}\n"] * 2


def test_the_user_image_has_a_cpu_torch_and_nothing_of_the_host(sandbox, run_pod):
    script = """python -c 'import torch; print(torch.version.cuda, int(torch.ones(2).sum()))'
        command -v rsync; ls /etc/pip.conf /run/host-ca.crt /etc/apt/apt.conf.d/99* 2>/dev/null; true"""
    assert run_pod(script, image=sandbox.images.user_other).result() == "None 2\n"


def test_pods_reach_a_server_in_the_clusters_network_and_resolve_services(sandbox, run_pod):
    with sandbox.network():
        server = socket.create_server((sandbox.host_address, 0))
    with server:
        server.settimeout(60)
        host, port = server.getsockname()
        run_pod(f"getent hosts kubernetes.default >/dev/tcp/{host}/{port}")
        with server.accept()[0] as connection:
            assert connection.recv(100).startswith(b"10.96.0.1 ")


def test_the_network_has_no_route_out(sandbox):
    with sandbox.network():
        routes = subprocess.check_output(["ip", "route"], text=True).splitlines()
    assert routes
    assert all(route.startswith("10.") for route in routes)


def test_the_hubs_account_has_the_charts_rights_and_no_more(hub_kubectl):
    def may(*action):
        return hub_kubectl("auth", "can-i", *action, check=False).strip()

    assert (may("create", "jobs"), may("list", "nodes")) == ("yes", "yes")
    assert (may("create", "pods", "--subresource=exec"), may("get", "secrets", "-n", "default")) == (
        "no",
        "no",
    )


def test_the_namespace_refuses_a_pod_that_is_not_restricted(sandbox, hub_kubectl):
    with pytest.raises(SandboxError, match='violates PodSecurity "restricted'):
        hub_kubectl("run", unique("root"), f"--image={sandbox.images.base}")
