"""Storage classes of a test's own, and disks that are nearly full."""

import os
import shutil
from contextlib import contextmanager

from sandbox.cluster.storage import DRIVERS, snapshot_class, storage_class
from tests.support import unique


@contextmanager
def own_class(
    sandbox, *, snapshots=False, snapshot_error=None, sized=False, many=True, any_node=False, **options
):
    """A class with a driver of its own, so that no other test meets it. Yields its name.

    `sized` keeps volumes in memory, where a claim's size is enforced and is what `statvfs` reports.
    With `any_node`, a `node_bound` class only waits for a pod. `options` are `node_bound` and `grows`.
    """
    name = unique("class")
    parameters = {"medium": "memory" if sized else "disk", "readWriteMany": str(many).lower()}
    parameters["anyNode"] = str(any_node).lower()
    objects = [storage_class(name, DRIVERS + name, parameters=parameters, **options)]
    if snapshots or snapshot_error:
        objects.append(snapshot_class(name, DRIVERS + name, error=snapshot_error))
    sandbox.kubectl.apply(*objects)
    try:
        yield name
    finally:
        sandbox.kubectl("delete", *(f"{each['kind']}/{name}" for each in objects), "--wait=false")


def fill(folder, percent):
    """Add a `filler` that leaves this `claim_path` of a sized class so full."""
    total, used, _ = shutil.disk_usage(folder)
    assert total <= 2**30, "fill() is for a small claim of a sized class"
    with (folder / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, total * percent // 100 - used)
