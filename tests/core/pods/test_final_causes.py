"""What ends a start and what does not, in the words of the programs that say it."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.pods.diagnosis import diagnose_start
from devpod_spawner.core.storage.copies import with_wait
from tests.core.pods.test_diagnosis import event, exited, pod, said, unplaced, waiting
from tests.core.values import NOON, node

RESOLVING = 'failed to pull and unpack image "r.example/a:9": failed to resolve reference "r.example/a:9": '
HEAD = f"{RESOLVING}unexpected status from HEAD request to https://r.example/v2/a/manifests/9: "
TOKEN = f"{RESOLVING}failed to authorize: failed to fetch anonymous token: unexpected status: "
REQUEST = f'{RESOLVING}failed to do request: Head "https://r.example/v2/not-found/denied/manifests/9": '
PROVISIONING = 'failed to provision volume with StorageClass "multishare": '
NO_GPUS = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
FULL_POOL = "pod didn't trigger scale-up: 1 max node group size reached"
UNBOUND = "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found"


def at(seconds, reason, message="", *, until=None, by=None):
    first, last = ((NOON + timedelta(seconds=each)).isoformat() for each in (seconds, until or seconds))
    return event(reason, message, firstTimestamp=first, lastTimestamp=last, source={"component": by})


def karpenters(message, seconds=0):
    return at(seconds, "FailedScheduling", f"Failed to schedule pod, {message}", by="karpenter")


def each_way_to_learn_of(failure):
    back_off = 'Back-off pulling image "torch:9"'
    failed = event("Failed", f'Failed to pull image "torch:9": {failure}')
    return [
        said(waiting("ErrImagePull", failure), after=900),
        said(waiting("ImagePullBackOff", f"{back_off}: ErrImagePull: {failure}"), after=900),
        said(
            waiting("ImagePullBackOff", back_off), failed, event("Failed", "Error: ErrImagePull"), after=900
        ),
    ]


@pytest.mark.parametrize(
    "failure",
    [
        f"{HEAD}429 Too Many Requests",
        f"{HEAD}503 Service Unavailable",
        f"{TOKEN}502 Bad Gateway",
        f"{REQUEST}net/http: TLS handshake timeout",
        f"{REQUEST}read tcp 10.0.0.4:40312->192.0.2.1:443: read: connection reset by peer",
        f"{REQUEST}dial tcp: lookup r.example: no such host",
        f"{REQUEST}EOF",
        "toomanyrequests: You have reached your unauthenticated pull rate limit",
        "denied: Quota exceeded for quota metric 'Requests per project per region'",
        "failed to copy: httpReadSeeker: failed open: unexpected status code https://r.example/b: 403 Forbidden",
        "failed to extract layer sha256:404: write /var/lib/containerd/x: no space left on device",
        "failed to get reader from content store: content digest sha256:abc: not found",
        "something that nobody has seen before",
    ],
)
def test_a_pull_that_may_work_next_time_is_progress_with_its_cause(failure):
    for answer in each_way_to_learn_of(failure):
        assert answer.startswith("image: Still pulling the image torch:9")
        assert answer.endswith(failure[-20:])


@pytest.mark.parametrize(
    "failure",
    [
        f"rpc error: code = NotFound desc = {RESOLVING}r.example/a:9: not found",
        f"{RESOLVING}r.example/timeout/rate-limit:503: not found",
        f"{RESOLVING}pull access denied, repository does not exist or may require authorization: "
        "server message: insufficient_scope: authorization failed",
        f"{RESOLVING}pull access denied, repository does not exist or may require authorization: "
        "authorization failed: no basic auth credentials",
        f"{HEAD}401 Unauthorized",
        f"{TOKEN}403 Forbidden",
        "reading manifest 9 in r.example/a: manifest unknown",
    ],
)
def test_an_image_that_is_missing_or_closed_ends_the_start(failure):
    assert all(each.startswith("FAILED image_not_found") for each in each_way_to_learn_of(failure))


def test_a_back_off_with_no_cause_or_another_images_is_progress():
    others = event("Failed", 'Failed to pull image "other:1": not found')
    assert said(waiting("ImagePullBackOff", 'Back-off pulling image "torch:9"'), others).startswith("image: ")


@pytest.mark.parametrize(
    "failure",
    [
        "rpc error: code = Aborted desc = All eligible filestore instances are busy",
        "rpc error: code = DeadlineExceeded desc = context deadline exceeded",
        "rpc error: code = Unavailable desc = this zone does not support it just now",
        "rpc error: code = ResourceExhausted desc = Quota exceeded",
        "rpc error: code = Internal desc = ThrottlingException: Rate exceeded",
        "error generating accessibility requirements: no topology key found on CSINode node3",
    ],
)
def test_storage_that_is_busy_is_progress_with_its_words(failure):
    busy = at(1, "ProvisioningFailed", PROVISIONING + failure, until=1790)
    answer = said(unplaced(UNBOUND), busy, unbound=["home"], after=1800)
    assert answer.startswith("disks: Still creating the disk home")
    assert answer.endswith(failure[-15:])


def test_a_copy_shows_what_its_pod_waits_for():
    throttled = diagnose_start(waiting("ErrImagePull", f"{HEAD}429 Too Many Requests"), [], [], NOON)
    assert with_wait("Copying", throttled).startswith("Copying. Still pulling the image")
    assert with_wait("Copying", diagnose_start(pod(state={"running": {}}), [], [], NOON)) == "Copying"


def test_a_bad_claim_ends_a_start_only_while_it_is_refused():
    bad = f"{PROVISIONING}rpc error: code = InvalidArgument desc = Volume capabilities not supported"
    refused, pending = at(0, "ProvisioningFailed", bad), pod(node=None)
    others = at(1, "ProvisioningFailed", "busy") | {"involvedObject": {"name": "cache"}}
    assert said(pending, refused, others).startswith("FAILED disk_unavailable: The disk home cannot be made")
    assert "FAILED" not in said(pending, refused, at(1, "ProvisioningSucceeded"))
    assert "FAILED" not in said(pending, at(-120, "ProvisioningFailed", bad))


def test_the_schedulers_patience_runs_from_its_present_reason():
    tries = [at(0, "FailedScheduling", UNBOUND), at(300, "FailedScheduling", NO_GPUS)]
    assert said(unplaced(NO_GPUS, chosen=True), *tries, after=303) == "node: Finding a node"
    assert said(unplaced(NO_GPUS, chosen=True), *tries, after=310).startswith("FAILED unschedulable")


def test_a_chosen_node_gets_time_to_come_back():
    not_ready = "0/1 nodes are available: 1 node(s) had untolerated taint {node.kubernetes.io/not-ready: }."
    assert said(unplaced(not_ready, chosen=True), after=60).startswith("node: Waiting for a node")
    tainted = unplaced("0/1 nodes are available: 1 node(s) had untolerated taint(s).", chosen=True)
    silent = [replace(node("node1", ready=False), down_since=NOON)]
    assert diagnose_start(tainted, [], [], NOON + timedelta(minutes=1), silent).stage == "node"
    assert diagnose_start(tainted, [], [], NOON + timedelta(minutes=2), silent).reason == "unschedulable"
    pending, later = unplaced(NO_GPUS, chosen=True, gpus=True), NOON + timedelta(minutes=1)
    assert diagnose_start(pending, [], [], later, [node("node1", gpus=0)]).stage == "node"
    assert diagnose_start(pending, [], [], later, [node("node1")]).reason == "unschedulable"


@pytest.mark.parametrize(
    "events",
    [
        [at(0, "TriggeredScaleUp"), at(200, "NotTriggerScaleUp", FULL_POOL, until=290)],
        [at(0, "Nominated"), karpenters("all available instance types exceed limits for nodepool", 200)],
        [at(0, "NotTriggerScaleUp", f"{FULL_POOL}, 1 in backoff after failed scale-up", until=290)],
        [at(0, "NotTriggerScaleUp", "pod didn't trigger scale-up: 1 not ready for scale-up", until=290)],
        [at(0, "NotTriggerScaleUp", "pod didn't trigger scale-up: 1 pod has unbound immediate claims")],
        [at(290, "NotTriggerScaleUp", FULL_POOL)],
        [at(-600, "NotTriggerScaleUp", FULL_POOL)],
        [at(0, "TriggeredScaleUp"), at(60, "FailedScaleUp", "Node scale up failed: GCE out of resources")],
        [karpenters("failed to validate pvc, pvc with immediate volume binding mode must be bound")],
        [karpenters("no instance type has the required offering")],
    ],
)
def test_an_autoscaler_that_may_yet_add_a_node_is_waited_for(events):
    answer = said(unplaced(NO_GPUS, gpus=True), *events, after=300)
    assert answer == f"node: Waiting for a new node to be ready. The autoscaler says: {events[-1]['message']}"


def test_a_pool_that_stays_at_its_limit_ends_the_start():
    pending, declined = unplaced(NO_GPUS, gpus=True), at(0, "NotTriggerScaleUp", FULL_POOL, until=30)
    assert said(pending, after=600).startswith("node: Waiting for the cluster to add a node")
    assert said(pending, declined, at(40, "TriggeredScaleUp"), after=50).startswith(
        "node: The cluster is adding"
    )
    for answer in (declined, karpenters("all available instance types exceed limits for nodepool")):
        assert said(pending, answer, after=30).startswith(
            "FAILED cannot_grow: The cluster will not add a node"
        )


@pytest.mark.parametrize(("gpus", "minutes_old", "ends"), [(0, 3, False), (8, 3, True), (0, 600, True)])
def test_a_node_that_came_for_another_pod_gets_time_for_its_gpus(gpus, minutes_old, ends):
    new = replace(node(gpus=gpus), created_at=NOON - timedelta(minutes=minutes_old))
    declined, later = at(0, "NotTriggerScaleUp", FULL_POOL, until=60), NOON + timedelta(minutes=1)
    answer = diagnose_start(unplaced(NO_GPUS, gpus=True), [declined], [], later, [new])
    assert isinstance(answer, Refusal) is ends


def test_a_secret_that_came_late_ends_no_start():
    missing = 'MountVolume.SetUp failed for volume "a" : secret "a" not found'
    assert said(pod(), at(0, "FailedMount", missing, until=3), after=60).startswith("disks: Still attaching")
    lasting = at(0, "FailedMount", missing, until=31)
    assert said(pod(), lasting, after=60).startswith("FAILED mount_failed")
    mounted = pod(conditions=[{"type": "PodReadyToStartContainers", "status": "True"}])
    assert "FAILED" not in said(mounted, lasting, after=60)


@pytest.mark.parametrize(
    "failure",
    [
        "failed to create containerd task: failed to create shim task: context canceled",
        "error running prestart hook #0: nvidia-container-cli: initialization error: nvml error: driver not loaded",
        "failed to generate spec: failed to stat /var/lib/kubelet/pods/a/volumes/b: stale file handle",
    ],
)
def test_a_node_that_fails_to_make_a_container_tries_again(failure):
    crashed = pod(
        state={"waiting": {"reason": "CrashLoopBackOff"}},
        last=exited(128, reason="StartError", message=failure),
    )
    for failing in (waiting("CreateContainerError", failure), waiting("RunContainerError", failure), crashed):
        assert said(failing) == f"image: Still starting the container notebook. The node says: {failure}"


def test_a_folder_that_is_missing_on_a_read_only_claim_ends_the_start():
    missing = 'failed to create subPath directory for volumeMount "sets" of container "notebook"'
    assert said(waiting("CreateContainerConfigError", missing)).startswith("FAILED cannot_start")


def test_an_init_container_gets_a_few_tries_and_none_counts_once_it_runs():
    def with_init(restarts, **state):
        last = exited(1, message="No route to host")
        init = {"name": "setup", "state": state, "lastState": last, "restartCount": restarts}
        return said(pod(initContainerStatuses=[init]))

    assert with_init(1, waiting={}).startswith("image: Trying again. The container setup exited with code 1")
    assert with_init(3, waiting={}).startswith("FAILED exit_code")
    assert "FAILED" not in with_init(3, running={})
