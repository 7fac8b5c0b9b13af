"""Where a probe pod may run, and what its output means."""

import json
from collections.abc import Sequence

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.containers import main_termination
from devpod_spawner.core.doctor.findings import Check
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.node_selection import is_to_come, usable_nodes
from devpod_spawner.core.manifests.doctor import LIFE_SECONDS
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, SLACK, QueueItem, ResourceRequest
from devpod_spawner.core.queue.planner import Planner

GPU_PROBE = Check("gpu_probe")


def place_probe(
    gpu: GpuType, spec: Obj, cluster_state: ClusterState, waiting: Sequence[QueueItem]
) -> str | Finding:
    """The node for a GPU probe, or why there is none. It goes ahead of nobody, and never makes a pool grow."""

    def skip(reason: str, why: str, fix: str = "Run this again when the cluster is quieter.") -> Finding:
        return GPU_PROBE.skipped(reason, f"{gpu.name} was not probed: {why}.", fix)

    request, catalog = ResourceRequest.of(spec, gpu_type=gpu.name, gpus=1), cluster_state.capacity.catalog
    if not usable_nodes(gpu, request.constraints):
        if gpu.can_grow:
            return skip(
                "no_nodes", "its pool has no node now", "Run this again while a pod of this type runs."
            )
        return skip("no_nodes", "no node can take its pods", "Repair what the other checks say of it.")
    own = {node.name for node in gpu.nodes}
    rivals = {name for name, other in catalog.items() if any(n.name in own for n in other.nodes)}
    if any(item.request.gpu_type in rivals and not item.request.at for item in waiting):
        return skip("others_waiting", "requests are waiting for its nodes")
    planner = Planner(cluster_state.without_quotas())
    planner.keep_reservations(item for item in waiting if item.is_reserved)
    probe = QueueItem("probe", "pod", "", None, request, cluster_state.at)
    # The plan knows no end for a probe, so a GPU that is booked for later comes second.
    for span in (NEVER, LIFE_SECONDS + SLACK):
        if (slot := planner.free_capacity.slot_now(probe, span)) and not is_to_come(slot.nodes[0]):
            return slot.nodes[0]
    return skip("no_free_gpus", "none is free")


def records_in(log: str) -> list[Obj]:
    """The JSON records in a probe's log, among which a driver may print lines of its own."""
    records = []
    for line in log.splitlines():
        try:
            records.append(json.loads(line))
        except ValueError:
            continue
    return [record for record in records if isinstance(record, dict)]


def judge_gpu_probe(gpu: GpuType, node: str, report: Obj) -> Finding:
    vendor, devices = gpu.resource.partition("/")[0], report.get("devices", [])
    ran = f"A probe pod was given one {gpu.name} on {node}"
    if vendor == "nvidia.com" and not report.get("listed"):
        return GPU_PROBE.fault(
            "no_driver",
            f"{ran}, but cannot use it: {report.get('problem') or 'it reported nothing'}.",
            f"Run nvidia-smi on {node}. If it works there, pods lack NVIDIA's runtime: make that the default, "
            "or set DevPod.gpu_defaults.runtime_class (nvidia, on k3s).",
        )
    if vendor == "nvidia.com" and (problem := report.get("cuda_problem")):
        return GPU_PROBE.fault(
            "no_cuda",
            f"{ran}, and the driver lists it, but CUDA does not start: {problem}.",
            "If libcuda is missing, have NVIDIA's runtime give the capability `compute`. Otherwise check the "
            f"driver on {node}: nvidia-uvm must be loaded, and a node with NVSwitches needs Fabric Manager.",
        )
    if vendor == "nvidia.com" and report["listed"] > 1:
        return GPU_PROBE.warning(
            "too_many_gpus",
            f"{ran}, but sees {report['listed']}, so users can take GPUs that are not theirs.",
            "Check that NVIDIA's container toolkit and device plugin agree on the device list strategy, and "
            "that nothing mounts /dev into pods.",
        )
    wanted = {"amd.com": ("/dev/kfd", "/dev/dri/"), "gpu.intel.com": ("/dev/dri/",)}.get(vendor, ())
    if missing := [path for path in wanted if not any(each.startswith(path) for each in devices)]:
        return GPU_PROBE.fault(
            "no_device",
            f"{ran}, but has no {' or '.join(missing)}.",
            f"Check that the GPU's kernel driver is loaded on {node}, then restart its device plugin.",
        )
    if wanted and (closed := report.get("closed")):
        groups = ", ".join(map(str, sorted(set(closed.values()))))
        return GPU_PROBE.fault(
            "device_closed",
            f"{ran}, but a user may not open {' or '.join(closed)}.",
            f"Add {groups}, the files' group on {node}, to KubeSpawner.supplemental_gids. Or set "
            "device_ownership_from_security_context in the container runtime of the GPU nodes.",
        )
    if vendor == "nvidia.com":
        cuda = "CUDA starts" if "cuda_problem" in report else "CUDA was not tried, as there is no NVML"
        return GPU_PROBE.ok(f"{ran}, and the driver lists it. {cuda}.")
    return GPU_PROBE.ok(
        f"{ran}, and may open its device files." if wanted else f"{ran}. Its driver was not tried."
    )


def with_last_words(why: Refusal, pod: Obj) -> Refusal:
    said = " ".join(main_termination(pod).get("message", "").split())
    is_new = why.reason == "exit_code" and said
    return Refusal(why.reason, f"{why.message} Its last output: {said[-400:]}") if is_new else why


def probe_failed(check: Check, what: str, why: Refusal) -> Finding:
    fixes = {
        "image_not_found": "Push the image that DevPod.ssh.image names, and give the hub its imagePullSecrets.",
        "quota_exceeded": "Run this again when the namespace's ResourceQuota has room.",
    }
    if "usage: devpod-agent" in why.message:
        message = f"{what} cannot run: DevPod.ssh.image is older than the hub."
        return check.fault("old_image", message, "Build images/sshd from this release, and set its tag.")
    message = f"{what} did not run. {why.message.replace(' Tell your administrator.', '')}"
    if why.reason == "quota_exceeded":
        return check.skipped(why.reason, message, fixes[why.reason])
    usual = "Users' pods would meet the same. Find the cause in: kubectl get events --sort-by=lastTimestamp"
    return check.fault("probe_failed", message, fixes.get(why.reason, usual))
