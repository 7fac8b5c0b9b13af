"""No pod goes to a node that its image does not run on, whoever chooses the node."""

import pytest
from pydantic import ValidationError

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.architectures import ARCH, held_terms
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.hardware.node_selection import Pin, pin
from devpod_spawner.core.images.builds import Build, BuildNeeds, settle_build
from devpod_spawner.core.images.choice import images_on_offer, resolve_image
from devpod_spawner.core.manifests.files_pod import files_pod_manifest
from devpod_spawner.core.manifests.jobs.template import job_template
from devpod_spawner.core.manifests.placement import pinned
from devpod_spawner.core.manifests.workload import Workload, workload_spec
from devpod_spawner.core.queue.items import ResourceRequest
from devpod_spawner.core.storage.affinity import VolumeAffinity
from devpod_spawner.core.storage.disks import plan_disks
from tests.core.jobs.values import SERVER
from tests.core.queue.askers import Refuse, answer, fit_of, offers
from tests.core.queue.world import World
from tests.core.values import ADA, H100, POOL, ZONE, demand, in_zone, load, node, settings

X86, ARM = Constraints().held_to(["amd64"]), Constraints().held_to(["arm64"])
GPU_TAINT = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
IMAGES = {
    "each": {"per_architecture": {"amd64": "t:x86", "arm64": "t:arm"}},
    "both": {"image": "t:both", "architectures": ["amd64", "arm64"]},
    "silent": "t:silent",
}


def x86(name="x86", zone="a", **rest):
    return node(name, labels={**H100, ARCH: "amd64", ZONE: zone}, **rest)


def arm(name="arm", zone="a", **rest):
    return node(name, labels={**H100, ARCH: "arm64", ZONE: zone}, **rest)


def cluster(*nodes, loads=(), **given):
    return Capacity(settings(**given), nodes, loads)


def verdict(gpu, capacity, constraints, affinities=()):
    return answer(demand(gpu, capacity, constraints=constraints, affinities=affinities), capacity)


def refused(*arguments):
    answer = verdict(*arguments)
    assert isinstance(answer, Refuse), answer
    assert answer.why.reason == "wrong_architecture"
    return answer.why.message


def built(image, gpu, capacity, build_needs=None, affinities=(), **given):
    hub = settings(**{"images": IMAGES, "image_policy": {"allow": "any"}, **given})
    return settle_build(
        resolve_image(image, hub, "", ()),
        demand(gpu, capacity, affinities=affinities),
        fit_of(capacity, affinities),
        build_needs,
    )


def pool(**selector):
    return {"h100": {**POOL, "node_selector": {**H100, **selector}}}


def test_in_a_mixed_pool_it_takes_only_its_own_nodes_and_waits_for_them():
    world = World(arm(), x86())
    first = world.start("ada", 8, node_terms=X86.node_terms)
    second = world.submit("bob", 8, node_terms=X86.node_terms)
    world.step()
    assert world.running[first].allocation.nodes == ("x86",)
    assert world.plan.placements[second].slot.nodes == ("x86",)
    assert second in world.waiting
    assert world.running[world.start("cy", 8, node_terms=ARM.node_terms)].allocation.nodes == ("arm",)


def test_all_ranks_get_such_nodes_and_too_many_are_refused():
    world = World(arm("a"), x86("b"), arm("c"), x86("d"))
    job = world.start("ada", 8, nodes=2, node_terms=ARM.node_terms)
    assert sorted(world.running[job].allocation.nodes) == ["a", "c"]
    with pytest.raises(Refusal, match="only 2 of the H100 nodes"):
        world.submit("bob", 1, nodes=3, node_terms=X86.node_terms)


def test_a_pool_of_the_other_kind_is_refused_and_offers_nothing():
    capacity = cluster(arm())
    assert "runs on amd64, and the H100 nodes are arm64" in refused("h100", capacity, X86)
    [offer] = offers(capacity, X86)
    assert (offer.free, {(size.fits, size.can_wait) for size in offer.sizes}) == (0, {(False, False)})


def test_a_pool_grows_only_for_an_image_that_its_new_nodes_would_run():
    declared = cluster(gpu_types=pool(**{ARCH: "arm64"}))
    like_its_nodes = cluster(arm(), loads=[load("arm", 8)], gpu_types=pool())
    for capacity in (declared, like_its_nodes):
        assert verdict("h100", capacity, ARM) == Pin()
        assert "nodes are arm64" in refused("h100", capacity, X86)
    # Nothing says here, so the pod's affinity is left to tell the autoscaler.
    assert verdict("h100", cluster(gpu_types=pool()), X86) == Pin()


def test_a_waiting_request_gets_no_place_once_its_pool_turns_out_to_be_of_the_other_kind():
    world = World(gpu_types=pool())
    waiting = world.submit("ada", 8, node_terms=X86.node_terms)
    world.nodes.append(arm())
    world.step()
    assert world.view(waiting).reason == "wrong_architecture"
    assert not world.running


def test_a_pod_without_gpus_needs_an_untainted_node_of_its_kind():
    capacity = cluster(x86(gpus=0), arm(taints=GPU_TAINT))
    assert verdict("cpu", capacity, X86) == Pin()
    assert "nodes for pods without GPUs are amd64" in refused("cpu", capacity, ARM)


def test_a_disk_never_draws_a_pod_to_the_wrong_kind():
    capacity = cluster(arm(), x86(), arm("far", zone="b"))
    on_two = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["arm", "x86"]}]}]
    assert pin((), [VolumeAffinity("home", on_two)], capacity, X86).nodes == ("x86",)
    assert "in use on arm, which is arm64" in refused(
        "cpu", capacity, X86, [VolumeAffinity("home", (), "arm")]
    )
    for gpu in ("cpu", "h100"):
        assert "only arm64 nodes reach" in refused(gpu, capacity, X86, [VolumeAffinity("home", in_zone("b"))])


def test_of_an_image_for_each_kind_the_one_that_can_start_is_taken():
    assert built("each", "h100", cluster(arm())) == Build("t:arm", ("arm64",))
    assert built("each", "h100", cluster(arm(), x86())).image == "t:x86"
    assert built("each", "h100", cluster(arm(), x86(), loads=[load("x86", 8)])).image == "t:arm"
    assert built("each", "h100", cluster(gpu_types=pool(**{ARCH: "arm64"}))).image == "t:arm"
    assert built("each", "cpu", cluster(arm(gpus=0), x86(taints=GPU_TAINT))).image == "t:arm"
    assert (
        built("each", "cpu", cluster(arm(), x86()), affinities=[VolumeAffinity("home", (), "arm")]).image
        == "t:arm"
    )


def test_the_rest_of_a_request_bears_on_its_build():
    capacity = cluster(x86(), arm("a"), arm("b"), loads=[load("a", 8)])
    assert built("each", "h100", capacity, BuildNeeds(nodes=2)).image == "t:arm"
    assert built("each", "cpu", capacity, BuildNeeds(node_selector={ARCH: "arm64"})).image == "t:arm"
    assert (
        built("each", "h100", capacity, BuildNeeds(waited_as=ResourceRequest(image="t:arm"))).image == "t:arm"
    )
    assert built("docker.io/library/t:arm", "h100", capacity) == Build("t:arm", ("arm64",))


def test_what_is_assumed_of_an_image_that_declares_nothing():
    mixed = cluster(arm(), x86())
    assert built("silent", "h100", mixed).architectures == ()
    assert built("a/unlisted", "h100", mixed).architectures == ("amd64",)
    assert built("a/unlisted", "h100", cluster(arm(), x86(gpus=0))).architectures == ()
    for image in ("silent", "a/unlisted"):
        policy = {"allow": "any", "architectures": ["arm64"]}
        assert built(image, "h100", mixed, image_policy=policy).architectures == ("arm64",)


def test_the_sidecar_must_run_there_too():
    ssh = {"image": "sshd:1", "architectures": ["arm64"]}
    for image in ("each", "both", "silent", "a/unlisted"):
        assert built(image, "h100", cluster(arm(), x86()), ssh=ssh).architectures == ("arm64",)
    with pytest.raises(Refusal, match="SSH sidecar"):
        built("t:x86", "h100", cluster(x86()), ssh=ssh)


def workload(ssh=(), **facts):
    hub = settings(ssh={"image": "sshd:1", "architectures": list(ssh)})
    return Workload(hub, ADA, None, "t:1", plan_disks(hub, ADA, "", {}, ()), **facts)


def takers(spec):
    nodes = (x86("x86-a"), x86("x86-b", "b"), x86("x86-c", "c"), arm("arm-a"), arm("arm-b", "b"))
    return [each.name for each in nodes if not Constraints.of(spec).obstacle(each, None)]


def test_the_manifest_holds_the_scheduler_to_it_within_each_of_the_operators_terms():
    required = {"nodeSelectorTerms": in_zone("a") + in_zone("b")}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    spec = workload_spec(SERVER["spec"] | {"affinity": affinity}, workload(architectures=["amd64"]))
    assert takers(spec) == ["x86-a", "x86-b"]
    assert takers(pinned({"metadata": {}, "spec": spec}, "arm-a", "x86-b")["spec"]) == ["x86-b"]
    assert "affinity" not in workload_spec(SERVER["spec"], workload())


def test_a_job_is_held_too_and_a_files_pod_only_by_the_sidecar():
    on_arm = workload(architectures=["arm64"])
    job = job_template(SERVER, on_arm, SubmitJob(command=["true"]), claims={}, ticket_key="")
    assert takers(job.pod["spec"]) == ["arm-a", "arm-b"]
    assert len(takers(files_pod_manifest(SERVER, on_arm, "", ())["spec"])) == 5
    assert takers(files_pod_manifest(SERVER, workload(ssh=["arm64"]), "", ())["spec"]) == ["arm-a", "arm-b"]


def test_a_job_cannot_take_an_unlisted_image_from_the_nodes_cache():
    unlisted = workload(pull_policy="Always")
    assert workload_spec(SERVER["spec"], unlisted)["containers"][0]["imagePullPolicy"] == "Always"
    request = SubmitJob(command=["true"], image_pull_policy="IfNotPresent")
    with pytest.raises(Refusal, match="always pulls"):
        job_template(SERVER, unlisted, request, claims={}, ticket_key="")


def test_conditions_within_a_term_all_hold():
    assert Constraints(node_terms=held_terms(X86.node_terms, ["amd64", "arm64"])).architectures == {"amd64"}
    assert Constraints(node_terms=[*X86.node_terms, *in_zone("a")]).architectures is None


def test_the_list_says_what_each_image_runs_on():
    offered = images_on_offer(settings(images=IMAGES).images, "", ())
    assert [each.architectures for each in offered] == [["amd64", "arm64"], ["amd64", "arm64"], []]


@pytest.mark.parametrize(
    ("item", "says"),
    [
        ({"image": "t:1", "architectures": ["aarch64"]}, "'amd64' or 'arm64'"),
        ({"image": "t:1", "per_architecture": {"arm64": "t:2"}}, "takes the place"),
        ({"per_architecture": {}}, "image"),
    ],
)
def test_settings_that_leave_it_unclear_are_refused(item, says):
    with pytest.raises(ValidationError, match=says):
        settings(images={"t": item})
