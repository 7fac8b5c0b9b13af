"""One node: containerd, a kubelet and kube-proxy in namespaces of their own."""

import json
import socket
import sys
from pathlib import Path

from sandbox.cluster import cgroups, control_plane, fs_group_driver, gpus, network, policies, registry
from sandbox.cluster.image_store import ImageStore
from sandbox.cluster.network import HOST_ADDRESS, NODES, POD_RANGE, POOL, POOL_LABELS, Node
from sandbox.errors import SandboxError
from sandbox.host import linux
from sandbox.images import reference
from sandbox.layout import Layout
from sandbox.process import run
from sandbox.programs import Programs

# The kubelet sets these or refuses to start. It is shown stand-ins, so the host's stay as they are.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def main(layout: Layout, node: Node, cni_plugins: Path) -> None:
    folder = layout.node(node.name)
    cgroups.enter(layout, node.name)
    _become_a_machine(node, folder)
    programs = Programs(layout)
    store = ImageStore(folder)
    settings = _cri_settings(node, folder, cni_plugins)
    programs.start(f"{node.name}-containerd", *store.daemon_command(settings))
    kubeconfig = f"--kubeconfig={control_plane.internal_kubeconfig(layout)}"
    programs.start(
        f"{node.name}-proxy",
        *("kube-proxy", kubeconfig, f"--cluster-cidr={POD_RANGE}", "--oom-score-adj=0"),
        # Zero leaves the host's connection tracking alone.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    )
    store.wait_for_daemon()
    fs_group_driver.install(folder / "plugins", layout.volumes)
    config = folder / "kubelet.json"
    config.write_text(json.dumps(_kubelet_settings(layout, folder, store)))
    labels = {**(POOL_LABELS if node in POOL else gpus.LABELS), "topology.kubernetes.io/zone": node.zone}
    programs.start(
        f"{node.name}-kubelet",
        *("kubelet", kubeconfig, f"--config={config}", f"--node-ip={node.address}"),
        "--node-labels=" + ",".join(f"{key}={value}" for key, value in labels.items()),
        "--housekeeping-interval=60s",
    )
    programs.wait_for_failure()


def _become_a_machine(node: Node, folder: Path) -> None:
    linux.join_network(node.network)
    linux.unshare(linux.NEW_MOUNTS | linux.NEW_HOSTNAME | linux.NEW_CGROUP)
    run("mount", "--make-rslave", "/")  # what is mounted on a disk later still arrives here
    socket.sethostname(node.name)
    network.enable_forwarding()
    cgroups.mount_as_root()
    # A fresh /run, but for the file that /etc/resolv.conf may link to.
    resolver = Path("/etc/resolv.conf").resolve()
    nameservers = resolver.read_text()
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    if resolver.is_relative_to("/run"):
        resolver.parent.mkdir(parents=True, exist_ok=True)
        resolver.write_text(nameservers)
    for setting, value in _KERNEL_SETTINGS.items():
        if (real := Path("/proc/sys", setting)).exists():
            stand_in = Path("/run", setting.replace("/", "."))
            stand_in.write_text(f"{value}\n")
            run("mount", "--bind", stand_in, real)
    for name in ("lib", "log"):
        (folder / name).mkdir(exist_ok=True)
        run("mount", "--bind", folder / name, f"/var/{name}")
    run("mount", "--make-rshared", "/")


def _cri_settings(node: Node, folder: Path, cni_plugins: Path) -> str:
    # Leases are kept in /run, so that none outlives the pods that held them.
    ipam = {
        "type": "host-local",
        "subnet": node.pod_range,
        "routes": [{"dst": "0.0.0.0/0"}],
        "dataDir": "/run/ipam",
    }
    pods = {
        "cniVersion": "0.3.1",
        "name": "pods",
        "plugins": [{"type": "ptp", "ipam": ipam}, {"type": policies.PLUGIN}],
    }
    plugins = policies.plugin_folder(folder / "cni-plugins", cni_plugins)
    (folder / "cni").mkdir(exist_ok=True)
    (folder / "cni/pods.conflist").write_text(json.dumps(pods))
    registry.write_hosts(folder / "registries")
    return f"""
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{reference("pause")}"
restrict_oom_score_adj = true  # root may lack CAP_SYS_RESOURCE
disable_apparmor = true  # profiles belong to the whole machine
cni = {{bin_dir = "{plugins}", conf_dir = "{folder}/cni"}}
registry = {{config_path = "{folder}/registries"}}
"""


def _kubelet_settings(layout: Layout, folder: Path, store: ImageStore) -> dict[str, object]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(control_plane.pki(layout) / "ca.crt")}},
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [HOST_ADDRESS],
        "clusterDomain": "cluster.local",
        "containerRuntimeEndpoint": f"unix://{store.socket}",
        "failSwapOn": False,
        "featureGates": {"KubeletInUserNamespace": True},  # tolerates what a confined root may not set
        "resolvConf": "",
        "volumePluginDir": str(folder / "plugins"),
        # The disk is the host's, however full, and a deleted image could not be pulled again.
        "evictionHard": {"nodefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        # Changes to Secrets reach pods in seconds, not in a minute. Each sync reads all of a pod's claims.
        "syncFrequency": "10s",
        # A change of status is sent at once. Without the second, so is a status that has not changed.
        "nodeStatusUpdateFrequency": "3s",
        "nodeStatusReportFrequency": "5m",
        "nodeLeaseDurationSeconds": 16,
    }


if __name__ == "__main__":
    sandbox_name, node_name, plugins = sys.argv[1:]
    try:
        main(
            Layout(sandbox_name), next(node for node in NODES + POOL if node.name == node_name), Path(plugins)
        )
    except SandboxError as error:
        sys.exit(str(error))
