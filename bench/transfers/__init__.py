"""`sync`, `cp` and `fetch` beside rsync, and a job page's download beside tar, over the same SSH to the same pod."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import trees
from bench.figures import Figure, interleaved, worst_ratio
from bench.setting import Setting
from bench.transfers.project import CLI, PEER, Project
from tests.support.own_hub import own_hub
from tests.support.users import User

MIB = 2**20
TREES = {
    "100 files": partial(trees.plant_sources, files=100, size=4096),
    "10,000 files": partial(trees.plant_sources, files=10_000, size=4096),
    "2 x 4 MiB": partial(trees.plant_weights, files=2, size=4 * MIB),
    "2 x 64 MiB": partial(trees.plant_weights, files=2, size=64 * MIB),
}
# In this order, since each leaves in the pod what the next needs.
STEPS = {
    "sync_first_ratio": Project.first_sync,
    "sync_ratio": Project.sync_after_edit,
    "cp_up_ratio": Project.copy_up,
    "cp_down_ratio": Project.copy_down,
    "fetch_ratio": Project.fetch,
    "download_ratio": Project.download,
}
_WATCH = "sync_watch_ratio"


def measure(setting: Setting) -> Iterator[Figure]:
    with own_hub(setting.sandbox) as hub:
        hub.start("")
        user = hub.user()
        user.up()
        yield from figures(user, setting.folder(), setting.rounds(1))


def figures(user: User, folder: Path, rounds: int) -> Iterator[Figure]:
    """Each figure is the worst ratio among the trees and the interfaces."""
    taken: dict[str, dict[str, dict[str, list[float]]]] = {name: {} for name in (*STEPS, _WATCH)}
    projects = {tree: Project(user, folder / f"tree{place}") for place, tree in enumerate(TREES)}
    for tree, plant in TREES.items():
        plant(projects[tree].folder)
    for tree, project in projects.items():
        for name, step in STEPS.items():
            taken[name][tree] = interleaved(step(project), rounds, warm_up=0)
        if "files" in tree:
            taken[_WATCH][tree] = {CLI: project.watched(rounds), PEER: taken["sync_ratio"][tree][PEER]}
    for name, by_tree in taken.items():
        yield worst_ratio(name, by_tree, PEER)
