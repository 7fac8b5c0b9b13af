"""Which images are pulled and which disks are made before a request's turn, and how an image bears on its node."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.hardware.capacity import Capacity, Quota
from devpod_spawner.core.manifests.pull_pod import pull_pod_manifest
from devpod_spawner.core.objects import Node, pod_requests
from devpod_spawner.core.pods.pulls import describe_pull
from devpod_spawner.core.queue.head_starts import SELECTED_NODE, claims_to_bind, has_room_for, pulls_wanted
from devpod_spawner.core.queue.image_pulls import ImagePull, has_image
from devpod_spawner.core.units import GIB
from tests.core.queue.world import World
from tests.core.values import H100, NOON, POOL, ZONE, claim, in_zone, node

DIGEST = "sha256:" + "a" * 64
WAITS = {
    "waits": {"volumeBindingMode": "WaitForFirstConsumer"},
    "by-hand": {"volumeBindingMode": "WaitForFirstConsumer", "provisioner": "kubernetes.io/no-provisioner"},
    "at-once": {"volumeBindingMode": "Immediate"},
}


def having(name, *images, **rest):
    listed = {f"docker.io/library/{image}": 3 * GIB for image in ("sshd:1", *images)}
    return replace(node(name, **rest), images=listed)


def wants(image, **rest):
    return {"pull": ImagePull(image=image, **rest)}


def full(*nodes, **given):
    """Each node is taken whole, for an hour longer than the one before."""
    world = World(*nodes, **given)
    for hours, _ in enumerate(nodes, 1):
        world.start(f"holder{hours}", 8, hours)
    return world


def pulls(world):
    return [(each.item.owner, each.node, each.what.image) for each in pulls_wanted(world.step())]


@pytest.mark.parametrize(
    ("image", "is_there"),
    [("torch:1", True), ("docker.io/library/torch:1", True), (f"torch:2@{DIGEST}", True), ("torch", False)],
)
def test_an_image_is_found_in_a_nodes_list_however_it_is_spelled(image, is_there):
    listed = [{"names": ["docker.io/library/torch:1", f"docker.io/library/torch@{DIGEST}"]}, {"names": None}]
    assert has_image(Node.read({"metadata": {"name": "n"}, "status": {"images": listed}}), image) is is_there


def test_among_equal_nodes_one_with_the_image_is_taken_but_a_fuller_one_comes_first():
    world = World(having("n0"), having("n1"), having("n2", "torch:1"))

    def node_of(gpus, image):
        return world.running[world.start("ada", gpus, 1, **wants(image))].allocation.nodes

    assert node_of(8, "torch:1") == ("n2",)
    assert node_of(1, "jax:1") == ("n0",)
    world.nodes[1] = having("n1", "jax:1")
    assert node_of(1, "jax:1") == ("n0",)


def test_a_later_start_too_goes_to_the_equal_node_with_the_image_and_waits_no_longer_for_it():
    world = World(having("n0"), having("n1", "torch:1"), having("n2", "jax:1"))
    for name, hours in (("a", 1), ("b", 1), ("c", 2)):
        world.start(name, 8, hours)
    keys = [world.submit(name, 8, **wants(image)) for name, image in (("ada", "torch:1"), ("bob", "jax:1"))]
    assert [world.step().placements[key].slot.nodes for key in keys] == [("n1",), ("n0",)]


def test_each_node_pulls_for_its_next_two_images_and_only_what_it_lacks():
    world = full(having("n0", "there:1"))
    for owner, image in (("ada", "there:1"), ("bob", "new:1"), ("cy", "new:1"), ("di", "later:1")):
        world.submit(owner, 2, **wants(image))
    assert pulls(world) == [("bob", "n0", "new:1")]


def test_every_node_of_a_request_pulls_and_a_tag_that_may_have_moved_is_pulled_again():
    world = full(having("n0", "torch:1"), having("n1"))
    world.submit("ada", 8, nodes=2, **wants("torch:1", policy="Always"))
    assert sorted(pulls(world)) == [("ada", "n0", "torch:1"), ("ada", "n1", "torch:1")]


@pytest.mark.parametrize("request_", [wants("new:1", policy="Never"), wants("new:1") | {"in_hours": 48}, {}])
def test_nothing_is_pulled_against_the_policy_or_days_ahead_or_for_an_older_request(request_):
    world = full(having("n0"))
    world.submit("ada", 1, **request_)
    assert pulls(world) == []


def test_nothing_is_pulled_for_a_request_that_starts_now():
    world = World(having("n0"))
    world.submit("ada", 1, **wants("new:1"))
    assert pulls(world) == []


def test_a_pull_pod_has_the_users_logins_and_takes_nothing_that_the_request_needs():
    main = {"name": "job", "image": "private/a:1", "securityContext": {"runAsUser": 0, "runAsGroup": 100}}
    world = full(having("n0"))
    world.submit("ada", 1, pull=ImagePull.of({"containers": [main], "imagePullSecrets": [{"name": "adas"}]}))
    [pull] = pulls_wanted(world.step())
    spec = pull_pod_manifest(pull, world.settings)["spec"]
    assert (spec["nodeName"], spec["imagePullSecrets"]) == ("n0", [{"name": "adas"}])
    assert [each["image"] for each in spec["containers"]] == ["sshd:1", "private/a:1"]
    assert all(each["securityContext"]["runAsNonRoot"] for each in spec["containers"])
    assert (pod_requests(spec), spec.get("volumes")) == (Counter(pods=1), None)

    def fits_under(*quotas):
        return has_room_for(pull, Counter(pods=1), Capacity(world.settings, world.nodes, [], quotas))

    assert fits_under(Quota("q", "pods", 5, 3), Quota("q", "cpu", 5, 5))
    assert not fits_under(Quota("q", "pods", 5, 4))


def test_a_pull_pod_runs_the_users_image_in_the_sandbox_that_their_pod_gets():
    sandbox = {"runtimeClassName": "gvisor", "hostUsers": False}
    world = full(having("n0"))
    world.submit("ada", 1, pull=ImagePull.of({"containers": [{"image": "a:1"}], **sandbox}))
    [pull] = pulls_wanted(world.step())
    assert sandbox.items() <= pull_pod_manifest(pull, world.settings)["spec"].items()


def disk(name, kind="waits", phase="Pending", **rest):
    made = claim(name, **{"labels": names.MANAGED_BY, "phase": phase} | rest)
    made["spec"]["storageClassName"] = kind
    return made


def bound_early(new, earlier_volumes, zones="ab", **given):
    world = full(*(having(f"n{i}", labels=H100 | {ZONE: zone}) for i, zone in enumerate(zones)), **given)
    kind = new["spec"]["storageClassName"]
    world.claims = {"new": new} | {name: disk(name, kind, "Bound") for name in earlier_volumes}
    world.volume_terms = {f"pv-{name}": terms for name, terms in earlier_volumes.items()}
    world.submit("ada", 8, claims=["new"])
    return claims_to_bind(world.step(), WAITS)


def test_a_disk_is_made_early_only_where_its_class_is_known_to_tie_it_to_nothing():
    assert bound_early(disk("new"), {"old": []}) == {"new": "n0"}
    assert bound_early(disk("new"), {"old": in_zone("a")}, zones="aa") == {"new": "n0"}
    assert bound_early(disk("new"), {"old": [], "zonal": in_zone("a")}) == {}
    assert bound_early(disk("new"), {}) == {}
    assert bound_early(disk("new", "by-hand"), {"old": []}) == {}
    may_grow = {"h100": {}, "other": {"node_selector": {"pool": "other"}, **POOL}}
    assert bound_early(disk("new"), {"old": in_zone("a")}, zones="aa", gpu_types=may_grow) == {}


@pytest.mark.parametrize(
    "new", [disk("new", "at-once"), disk("new", labels={}), disk("new", annotations={SELECTED_NODE: "n1"})]
)
def test_a_claim_that_is_not_ours_or_is_being_made_is_left_alone(new):
    assert bound_early(new, {"old": []}) == {}


@pytest.mark.parametrize(
    ("image", "seconds", "words"),
    [
        ("jax:1", 9, ""),
        ("torch:1", -5, " (3 GiB)"),
        ("torch:1", 47, " (3 GiB), 40s so far"),
        ("jax:1", 200, ", 3m so far"),
    ],
)
def test_a_pull_is_shown_with_its_size_if_a_node_tells_it_and_its_time_so_far(image, seconds, words):
    pulling = {"message": f'Pulling image "{image}"', "lastTimestamp": NOON.isoformat()}
    said = describe_pull(pulling, [having("n0"), having("n1", "torch:1")], NOON + timedelta(seconds=seconds))
    assert said == f'Pulling image "{image}"{words}.'
