"""From a request to JupyterLab and to a shell, beside stock KubeSpawner with the same image."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from functools import partial

import httpx

from bench.beat import off_the_beat
from bench.changes import TIMEOUT_SECONDS, watch
from bench.figures import Figure, Spread, interleaved, ratio
from bench.setting import Setting
from bench.starts.images import PLAIN, TUNED, load_images
from bench.starts.sides import Side, Start
from bench.stock import CIPHER, stock_hub
from tests.support.own_hub import own_hub

OURS, STOCK = "ours", "stock"
# The rest is as a hub comes: the user's usual disks, and no /shared.
_OUR_CONFIG = """
c.KubeSpawner.cmd = ["jupyterhub-singleuser"]
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
"""


def measure(setting: Setting) -> Iterator[Figure]:
    images = load_images(setting)
    with ExitStack() as stack:
        sides = _open_sides(setting, stack, images)
        yield from _figures(_starts(sides, images[TUNED], setting.rounds(15)), "")
        yield from _figures(_starts(sides, images[PLAIN], setting.rounds(7)), f"_{PLAIN}")


def _starts(sides: Mapping[str, Side], image: str, rounds: int) -> dict[str, list[Start]]:
    def start(side: Side, pauses: Iterator[None]) -> Start:
        next(pauses)
        return side.start(image)

    return interleaved(
        {name: partial(start, side, off_the_beat(rounds)) for name, side in sides.items()}, rounds
    )


def _figures(taken: Mapping[str, Sequence[Start]], suffix: str) -> Iterator[Figure]:
    def times(side: str, step: str) -> list[float]:
        return [getattr(start, step) for start in taken[side]]

    def parts(*steps: str) -> dict[str, Spread]:
        return {f"{side}, {step}, s": Spread.of(times(side, step)) for side in taken for step in steps}

    to_lab = parts(*(step.name for step in fields(Start) if step.name != "shell"))
    lab, shell = (ratio(times(OURS, step), times(STOCK, step)) for step in ("lab", "shell"))
    lags = {
        # The hub may be the first to ask.
        side: Spread.of([max(0.0, start.hub_ready - start.server_answers) for start in starts])
        for side, starts in taken.items()
    }
    yield Figure(f"start_ratio{suffix}", lab, at_most=0.75, parts=to_lab)
    yield Figure(f"ready_lag{suffix}_s", lags[OURS], at_most=0.3, parts={f"{STOCK}, s": lags[STOCK]})
    yield Figure(f"shell_ratio{suffix}", shell, at_most=0.25, parts=parts("shell"))


def _open_sides(setting: Setting, stack: ExitStack, images: Mapping[str, str]) -> dict[str, Side]:
    sandbox = setting.sandbox
    one_node = f"c.KubeSpawner.node_selector = {{'kubernetes.io/hostname': {sandbox.nodes[0]!r}}}\n"
    choice = "c.KubeSpawner.apply_user_options = {'image': 'image'}"
    stock = stack.enter_context(stock_hub(setting, config=one_node + choice, image=images[TUNED]))
    hub = stack.enter_context(own_hub(sandbox))
    hub.start(f"{one_node}c.DevPod.images = {dict(images)}{_OUR_CONFIG}")
    user = hub.user()

    def side(url: str, token: str, name: str, namespace: str) -> partial[Side]:
        headers = {"Authorization": f"token {token}"}
        http = httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False)
        pods, events = (stack.enter_context(watch(sandbox, namespace, kind)) for kind in ("pods", "events"))
        return partial(Side, sandbox, stack.enter_context(http), name, pods, events)

    ssh = ["ssh", "-F", str(user.ssh_config), "-oBatchMode=yes", f"-oCiphers={CIPHER}", "devpod"]
    return {
        # devpodctl waits for a pod that is starting. The peer's way in is a route that comes with Jupyter's.
        OURS: side(hub.url, user.token, user.name, hub.namespace)(ssh, user.env, ssh_waits_by_itself=True),
        STOCK: side(stock.url, stock.token, stock.user, stock.namespace)(stock.ssh),
    }
