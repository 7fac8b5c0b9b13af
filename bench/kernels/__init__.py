"""A GPU kernel's cell beside a local kernel's, and its waking beside a job's start."""

import json
from collections.abc import Iterator
from pathlib import Path

from bench.figures import Figure, Spread, ratio
from bench.setting import Setting
from tests.support.own_hub import OwnHub, extended_resource, own_hub

IN_POD = Path(__file__).with_name("in_pod.py")
TIMEOUT_SECONDS = 1800


def measure(setting: Setting) -> Iterator[Figure]:
    sandbox = setting.sandbox
    with extended_resource(sandbox, {sandbox.nodes[0]: 1}) as resource, own_hub(sandbox) as hub:
        yield from compare(hub, resource, setting.rounds(7))


def compare(hub: OwnHub, resource: str, rounds: int) -> Iterator[Figure]:
    only_one = {"resource": resource, "cpu_per_gpu": "100m", "memory_per_gpu": "512Mi"}
    hub.start(f"c.DevPod.gpu_types = {{'gpu': {only_one}}}\nc.DevPod.kernels = {{'release_after': '3s'}}")
    user = hub.user()
    user.up()
    taken = json.loads(
        user.ssh(f"python3 - {rounds}", input=IN_POD.read_text(), timeout=TIMEOUT_SECONDS).stdout
    )
    for name, ours, peer, at_most in (
        ("kernel_cell_ratio", "GPU kernel, ms", "local kernel, ms", 2),
        ("kernel_wake_ratio", "waking, s", "a job's start, s", 1.5),
    ):
        parts = {side: Spread.of(taken[side]) for side in (ours, peer)}
        yield Figure(name, ratio(taken[ours], taken[peer]), at_most=at_most, parts=parts)
