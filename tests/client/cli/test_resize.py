"""`devpodctl resize`: what it says first, what it lets the hub end, and how it reports the outcome."""

import pytest

from devpod_spawner import Client
from devpod_spawner.client import DevPodError
from devpod_spawner.core.api import results
from tests.client.scripted import DEVPODCTL, ctl, in_turn, made, pod
from tests.client.terminal import on_terminal

POST = "POST pods/default/resize"
PROGRAMS = [
    {"id": "7", "kind": "command", "title": "python train.py", "busy": True},
    {"id": "8", "kind": "kernel", "title": "a.ipynb", "busy": False},
]


def resize(state, **changes):
    return made(results.Resize, state=state, message=f"It is {state}.", gpus=4, nodes=1, **changes)


@pytest.mark.parametrize(
    ("options", "typed", "ended"),
    [([], "\n", None), ([], "y\n", ["7"]), (["--yes"], "", None), (["--force"], "", ["7", "8"])],
)
def test_busy_programs_are_named_first_and_ended_only_on_request(signed_in, options, typed, ended):
    signed_in.routes[POST] = resize("preview", programs=PROGRAMS)
    signed_in.routes["GET pods/default"] = pod(gpu_type="h100", gpus=4, resize=resize("done"))
    code, shown = on_terminal([DEVPODCTL, "resize", "--gpu", "h100:4", *options], typed=typed)
    assert code == 0
    assert shown.index("python train.py") < shown.index("is running: 4 × h100")
    preview, request = (each.body for each in signed_in.seen(POST))
    assert (preview["dry_run"], request.get("end")) == (True, ended)


def test_a_pod_that_resizes_itself_does_not_wait(signed_in):
    signed_in.routes |= {POST: resize("preview"), "GET pods/default": pod(resize=resize("waiting"))}
    assert "resize --cancel" in ctl("resize", "--cpu", "4", env={"DEVPOD_POD": "default"}).stdout


def test_a_failure_is_raised_once_the_old_size_is_back(signed_in):
    signed_in.routes[POST] = resize("waiting")
    signed_in.routes["GET pods/default"] = in_turn(
        pod(resize=resize("stopping"), stage="stopping"),
        pod(resize=resize("failed"), state="queued", reason="its_turn"),
        pod(resize=resize("failed")),
    )
    with pytest.raises(DevPodError, match="It is failed"):
        Client().resize(cpu=0.5)
    assert (len(signed_in.seen("GET pods/default")), signed_in.seen(POST)[0].body) == (3, {"cpu": "0.5"})


def test_a_resize_that_was_cancelled_elsewhere_is_no_success(signed_in):
    signed_in.routes["GET pods/default"] = in_turn(*[pod(resize=resize("waiting"))] * 2, pod())
    with pytest.raises(DevPodError, match="called off"):
        Client().resize()
