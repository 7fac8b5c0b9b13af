"""Nodes with a fabric or set aside for profiling, and the pods that go to them."""

from datetime import timedelta

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.hardware.catalog import build_catalog, choose_gpu
from devpod_spawner.core.hardware.profiling import DEDICATED
from devpod_spawner.core.launchers import BUILT_IN
from devpod_spawner.core.manifests.jobs.launch import JobLaunch, job_manifest
from devpod_spawner.core.manifests.jobs.template import job_template
from devpod_spawner.core.manifests.workload import Workload
from tests.core.jobs.values import SERVER
from tests.core.values import ADA, H100, node

EFA = "vpc.amazonaws.com/efa"
BLOCK = "example.org/block"
TOGETHER = {"topology_key": BLOCK}


def machine(name, block=None, *, dedicated=False, gpus=8, **allocatable):
    labels = H100 | ({BLOCK: block} if block else {}) | (DEDICATED if dedicated else {})
    return node(name, gpus, labels, allocatable={EFA: 32, "hugepages-2Mi": "10256Mi"} | allocatable)


def with_fabric(fabric, **rest):
    return {"gpu_types": {"h100": {"fabric": fabric, **rest}}}


def rank(hub, *, on=None, security=None, listed=True, **asked):
    """The pod template of a job."""
    request = SubmitJob.model_validate({"command": ["true"], "gpu": "h100:8", **asked})
    gpu = choose_gpu(request.gpu, build_catalog(hub, [on or machine("n0")], []), ())
    workload = Workload(hub, ADA, gpu, "torch:1", [], profiling=request.profiling, image_is_listed=listed)
    main = SERVER["spec"]["containers"][0] | {"securityContext": security or {}}
    base = SERVER | {"spec": {"containers": [main]}}
    template = job_template(base, workload, request, claims={}, ticket_key="K")
    launch = JobLaunch("bcdfghjkm", request, template, BUILT_IN["plain"], timedelta(minutes=20))
    return job_manifest(launch)["spec"]["template"]


def main_of(pod):
    return pod["spec"]["containers"][0]


def granter_of(pod):
    return next((each for each in pod["spec"]["initContainers"] if "grant" in each["command"]), None)


def nodes_of(world, key):
    return set(
        world.running[key].allocation.nodes if key in world.running else world.plan.placements[key].slot.nodes
    )
