"""What sets a GPU kernel or a shell apart from a batch job."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from pydantic import ValidationError

from devpod_spawner.core import names
from devpod_spawner.core.api.requests.interactive import StartInteractive
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import choose_gpu
from devpod_spawner.core.idle.probe import Reading, with_attached
from devpod_spawner.core.jobs.interactive import (
    check_can_attach,
    image_to_run,
    interactive_of,
    job_request,
    kernel_variables,
)
from devpod_spawner.core.manifests.jobs.interactive import interactive_template
from devpod_spawner.core.manifests.jobs.launch import companions, job_manifest
from devpod_spawner.core.manifests.jobs.template import JobTemplate
from devpod_spawner.core.manifests.masking import masked
from devpod_spawner.core.queue.quotas import caps_of
from devpod_spawner.core.queue.terms import settle_terms
from devpod_spawner.core.settings.images import ImageSettings
from devpod_spawner.core.storage.choice import SCRATCH
from tests.core.jobs.values import ADA, NOON, gpu_node, launch, settings
from tests.core.queue.world import World
from tests.core.values import claim

SECRET = "the-kernels-key"
KERNEL = StartInteractive(purpose="kernel", gpu="h100:2", command=["kernel"], secret=SECRET, holder_port=4000)


def dev_pod(node="cpu-node", **annotations):
    labels = {names.KIND: "pod", names.OWNER: ADA.owner, names.POD: "digest"}
    return {
        "metadata": {"name": "jupyter-ada", "uid": "u1", "labels": labels, "annotations": annotations},
        "spec": {
            "nodeName": node,
            "terminationGracePeriodSeconds": 45,
            "containers": [{"name": "notebook", "image": "lab/torch:1"}],
            "volumes": [{"name": "home", "persistentVolumeClaim": {"claimName": "home"}}],
        },
        "status": {"phase": "Running", "podIP": "10.0.0.7"},
    }


def kernel_launch(pod=None):
    plain = launch(**job_request(KERNEL, "default").model_dump(exclude_defaults=True))
    template = interactive_template(plain.template, interactive_of(KERNEL, "default", pod or dev_pod()))
    # As it comes back from the database.
    return replace(plain, template=JobTemplate.model_validate(json.loads(json.dumps(template.model_dump()))))


def catalog(hub):
    return Capacity(hub, [gpu_node("a")], []).catalog


def test_it_goes_with_its_pod_and_leaves_no_outputs():
    job = job_manifest(kernel_launch())
    spec = job["spec"]["template"]["spec"]
    variables = {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}
    assert [(each["kind"], each["uid"]) for each in job["metadata"]["ownerReferences"]] == [("Pod", "u1")]
    assert (variables["DEVPOD_ATTACHED_IP"], variables["DEVPOD_HOLDER_PORT"]) == ("10.0.0.7", "4000")
    assert spec["terminationGracePeriodSeconds"] == 45
    assert variables["DEVPOD_VARIABLES_BYTES"] == str(20 * 2**30)  # or it could never be released
    assert "DEVPOD_OUTPUT_DIR" not in variables
    assert not job_request(KERNEL, "default").requeue


def test_only_the_job_and_its_own_pod_are_opened_to_each_other():
    kernel = kernel_launch()
    job = job_manifest(kernel)
    its_own, pod = {names.LAUNCH: kernel.name}, {names.KIND: "pod", names.POD: "digest"}
    opened = [
        (spec["podSelector"]["matchLabels"], spec["ingress"], spec["egress"])
        for spec in (each["spec"] for each in companions(kernel, job))
    ]
    assert opened == [
        (
            one,
            [{"from": [{"podSelector": {"matchLabels": other}}]}],
            [{"to": [{"podSelector": {"matchLabels": other}}]}],
        )
        for one, other in ((its_own, pod), (pod, its_own))
    ]
    assert names.POD not in job["spec"]["template"]["metadata"]["labels"]


def test_the_secret_is_in_one_variable_and_nowhere_else():
    kernel = kernel_launch()
    job = job_manifest(kernel)
    assert json.dumps(job).count(SECRET) == 1
    assert {"name": "DEVPOD_ATTACHED_SECRET", "value": SECRET} in job["spec"]["template"]["spec"][
        "containers"
    ][0]["env"]
    stored = interactive_of(KERNEL, "default", dev_pod()).model_dump_json(), kernel.request.model_dump_json()
    assert SECRET not in json.dumps([masked(job), *stored])


@pytest.mark.parametrize("given", [{"purpose": "kernel"}, {"purpose": "shell", "command": ["bash"]}])
def test_only_a_kernel_has_a_command(given):
    with pytest.raises(ValidationError, match="a kernel needs a command"):
        StartInteractive(gpu="h100", **given)


def test_it_has_a_dev_pods_lease():
    request = job_request(KERNEL, "default")
    assert settle_terms(request, "h100", (), settings(), NOON, "kernel").duration == timedelta(hours=8)
    with pytest.raises(Refusal, match="This kernel may run for 2d at most"):
        settle_terms(request.model_copy(update={"duration": "3d"}), "h100", (), settings(), NOON, "kernel")


def test_its_gpus_count_as_those_of_dev_pods_but_it_is_no_pod():
    world = World(8, quotas={"default": {"pod_gpus": 2, "pods": 1}})
    world.start("ada", 1, kind="pod")
    first = world.start("ada", 1, interactive="kernel")
    run = world.running[first]
    run.allocation = replace(run.allocation, interactive="kernel")
    second = world.submit("ada", 1, interactive="shell")
    world.step()
    assert (world.view(second).reason, world.view(second).interactive) == ("user_quota", "shell")
    world.start("ada", 4)


def test_what_could_never_see_the_pods_files_is_refused():
    gpu, tied = choose_gpu("h100", catalog(settings()), ()), {"home": claim("home", mode="ReadWriteOnce")}
    check_can_attach("kernel", gpu, dev_pod(), {"home": claim("home")})
    check_can_attach("kernel", gpu, dev_pod("a"), tied)
    with pytest.raises(Refusal, match="home is ReadWriteOnce"):
        check_can_attach("kernel", gpu, dev_pod(), tied)
    with pytest.raises(Refusal, match="scratch workspace"):
        interactive_of(KERNEL, "default", dev_pod(**{names.WORKSPACE: SCRATCH}))
    with pytest.raises(Refusal, match="needs a GPU"):
        check_can_attach("shell", None, None, {})


def test_it_keeps_its_pods_image_when_the_list_moves_on():
    attached = interactive_of(KERNEL, "default", dev_pod())
    assert image_to_run(attached, "lab/torch:2", ImageSettings(image="lab/torch:2")) == "lab/torch:1"
    builds = ImageSettings(per_architecture={"amd64": "lab/torch:1", "arm64": "lab/arm:1"})
    assert image_to_run(attached, "lab/arm:1", builds) == "lab/arm:1"
    for entry in (ImageSettings(image="lab/jax:1"), ImageSettings(image="lab/torch:2", root=True)):
        with pytest.raises(Refusal, match="no longer on offer"):
            image_to_run(attached, entry.image, entry)


@pytest.mark.parametrize(
    ("given", "most", "counts"),
    [
        ({}, 8, [1, 2, 4, 8]),
        ({}, 2, [1, 2]),
        ({"kernels": {"counts": [1, 3, 4]}}, 8, [1, 4]),
        ({"quotas": {"default": {"pod_gpus": 2, "pods": 1}}}, 8, [1, 2]),
        ({"quotas": {"default": {"gpus_by_type": {"h100": 0}}}}, 8, []),
        ({"kernels": {"enabled": False}}, 8, []),
    ],
)
def test_a_pod_is_offered_the_kernels_that_its_user_may_have(given, most, counts):
    hub = settings(**given)
    variables = kernel_variables(hub.kernels, [(catalog(hub)["h100"], most)], caps_of(hub.quotas, ADA))
    kernels = [{"name": f"devpod-h100-{n}", "gpu": f"h100:{n}", "title": f"{n} × H100"} for n in counts]
    expected = {"DEVPOD_KERNELS": {"release_after": 600, "kernels": kernels}} if counts else {}
    assert {name: json.loads(value) for name, value in variables.items()} == expected


def test_the_operator_may_have_kernels_never_released_early():
    assert settings(kernels={"release_after": "never"}).kernels.release_after is None


def reading(ago, blind=None):
    return Reading(v=1, age=0, uptime=9, person=None, compute={"ago": ago, "what": "gpu"}, blind=blind)


@pytest.mark.parametrize(
    ("attached", "ago"),
    [
        ([], 500),
        ([reading(900)], 500),
        ([reading(900), reading(3)], 3),
        ([None], 0),
        ([reading(900, blind="no driver")], 0),
    ],
)
def test_a_pod_is_as_active_as_the_busiest_of_its_kernels(attached, ago):
    assert with_attached(reading(500), attached).compute.ago == ago
