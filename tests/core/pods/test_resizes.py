"""A resize's options, its lease, and when its pod may be stopped."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core.api.requests.resizes import ResizePod
from devpod_spawner.core.api.results import Program
from devpod_spawner.core.jobs.overrides import apply_pod_size
from devpod_spawner.core.pods import resizes
from devpod_spawner.core.pods.resizes import UNKNOWN, ResizeRecord, Size, Step
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.items import ResourceRequest
from tests.core.queue.world import refusal
from tests.core.values import NOON, settings

HOUR, SECOND = timedelta(hours=1), timedelta(seconds=1)
POD = Allocation("u", "pod", "ada", "default", "h100", 1, (), NOON, NOON + 8 * HOUR, SECOND, False, False, [])
SIZE = Size(gpu_type="h100", gpus=2, nodes=1, cpu=2, memory_bytes=2**30)
REQUEST = ResourceRequest(gpu_type="h100", gpus=2, keeps_end=True)
RECORD = ResizeRecord(
    id="r", pod_uid="u", size=SIZE, request=REQUEST, old_size=SIZE, old_request=REQUEST, old_options={}
)
TRAINING = Program(id="1", kind="command", title="train", busy=True)
CELL = Program(id="2", kind="kernel", title="a.ipynb", busy=True)
LAST = {"gpu": "h100", "nodes": 2, "cpu": "4", "duration": "2h", "disk": "d", "profiling": True}


@pytest.mark.parametrize(
    ("asked", "options"),
    [
        ({"gpu": "l4:2"}, {"gpu": "l4:2", "nodes": 2, "profiling": True}),
        ({"gpu": "cpu", "duration": "1h"}, {"gpu": "cpu", "duration": "1h"}),
        ({"memory": "8Gi"}, {"gpu": "h100", "nodes": 2, "cpu": "4", "memory": "8Gi", "profiling": True}),
    ],
)
def test_only_the_size_changes(asked, options):
    assert resizes.resized_options("default", LAST, ResizePod(**asked), "h100:1") == options | {"disk": "d"}


def test_a_lease_alone_is_no_resize():
    assert "extend the pod" in refusal(
        resizes.resized_options, "default", LAST, ResizePod(duration="8h"), "h100:1"
    )


def test_a_pod_that_took_one_of_several_types_keeps_that_one():
    last = {"gpu": "l4,h100:2", "cpu": "4"}
    options = resizes.resized_options("default", last, ResizePod(memory="8Gi"), "h100:2")
    assert options == {"gpu": "h100:2", "cpu": "4", "memory": "8Gi"}
    assert "one GPU type" in refusal(
        resizes.resized_options, "default", last, ResizePod(gpu="l4,h100"), "h100:2"
    )


@pytest.mark.parametrize(
    ("gpu_type", "longest", "keeps"), [("h100", 1, True), ("l4", 8, True), ("l4", 4, False), (None, 9, False)]
)
def test_a_lease_is_kept_only_where_the_new_type_allows_it(gpu_type, longest, keeps):
    request = ResourceRequest(gpu_type=gpu_type, gpus=2 if gpu_type else 0)
    assert resizes.can_keep_end(POD, request, longest * HOUR) == keeps


@pytest.mark.parametrize(
    ("state", "programs", "is_ready", "seconds", "step"),
    [
        ("waiting", [CELL], False, 0, Step.NOTHING),
        ("waiting", [TRAINING, replace(CELL, busy=False)], True, 0, Step.WARN),
        ("waiting", [TRAINING, CELL], True, 0, Step.BLOCK),
        ("waiting", [UNKNOWN], True, 0, Step.BLOCK),
        ("waiting", [], True, 8 * 3600 - 30, Step.NOTHING),
        ("blocked", [CELL], False, 0, Step.NOTHING),
        ("blocked", [TRAINING], False, 0, Step.WAIT),
        ("warning", [], True, -1, Step.NOTHING),
        ("warning", [TRAINING], True, 0, Step.STOP),
        ("warning", [CELL], True, 0, Step.BLOCK),
        ("warning", [UNKNOWN], True, 1, Step.NOTHING),
        ("warning", [UNKNOWN], True, 60, Step.BLOCK),
        ("warning", [], False, 0, Step.WAIT),
        ("warning", [], True, 600, Step.WARN),
        ("stopping", [CELL], True, 5, Step.BLOCK),
    ],
)
def test_a_pod_is_stopped_only_at_its_turn_just_warned_and_with_nothing_busy_unasked(
    state, programs, is_ready, seconds, step
):
    record = RECORD.but(state=state, agreed=["1"], stops_at=None if state in ("waiting", "blocked") else NOON)
    assert resizes.next_step(record, POD, programs, is_ready, NOON + seconds * SECOND) == step


def test_agreeing_covers_a_command_to_its_end_but_only_a_kernels_present_cell():
    at_rest = [replace(TRAINING, busy=False), replace(CELL, busy=False)]
    assert resizes.still_agreed(["1", "2", "3"], [TRAINING, CELL]) == ["1", "2"]
    assert resizes.still_agreed(["1", "2"], at_rest) == ["1"]
    assert resizes.still_agreed(["1", "2"], [UNKNOWN]) == ["1", "2"]


def test_cpu_and_memory_stay_within_the_operators_bounds():
    bounds = settings(pods={"max_memory": "8Gi"}, jobs={"max_cpu": "4", "max_memory": "1Gi"})
    main = {"resources": {"requests": {"cpu": "1"}, "limits": {}}}
    apply_pod_size(main, {"cpu": "4", "memory": "8Gi"}, bounds)
    assert main["resources"] == {"requests": {"cpu": "4", "memory": "8Gi"}, "limits": {"memory": "8Gi"}}
    assert "It allows: up to 4." in refusal(apply_pod_size, main, {"cpu": "5"}, bounds)
    assert "It allows: up to 8Gi." in refusal(apply_pod_size, main, {"memory": "9Gi"}, bounds)
    assert "256Mi or more" in refusal(apply_pod_size, main, {"memory": "64Mi"}, bounds)
