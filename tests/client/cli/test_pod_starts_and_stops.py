import pytest

from devpod_spawner import Client
from devpod_spawner.client import DevPodError
from tests.client.scripted import DEVPODCTL, ctl, in_turn, pod, refusal
from tests.client.terminal import on_terminal

BOOKED = {"position": None, "estimated_start": None, "held": True, "booked_for": "2099-01-12T09:00:00Z"}


def test_the_second_of_two_like_starts_follows_the_first(signed_in):
    facts = {"gpu_type": "h100", "gpus": 1, "request": {"gpu": "h100", "duration": "2h"}}
    signed_in.routes["POST pods"] = refusal(409, "pod_exists")
    signed_in.routes["GET pods/default"] = in_turn(pod(state="starting", **facts), pod(**facts))
    assert Client().up(gpu="h100", duration="2h").state == "running"


def test_two_starts_that_waited_for_one_stop_share_the_new_pod(signed_in):
    signed_in.routes["POST pods"] = in_turn(refusal(409, "pod_stopping"), refusal(409, "pod_exists"))
    signed_in.routes["GET pods/default"] = in_turn(pod(stage="stopping"), pod(state="stopped"), pod())
    assert Client().up().state == "running"


@pytest.mark.parametrize(
    ("facts", "loss"),
    [({"persist": False}, "scratch workspace"), ({"state": "queued", "queue": BOOKED}, "booking")],
)
def test_a_loss_is_told_before_the_stop_which_can_still_be_called_off(signed_in, capsys, facts, loss):
    def decline(message):
        raise DevPodError(message, "declined")

    signed_in.routes |= {"GET pods/default": pod(**facts), "DELETE pods/default": pod(state="stopped")}
    with pytest.raises(DevPodError, match=loss):
        Client().down(on_loss=decline)
    assert [each.route for each in signed_in.requests] == ["GET pods/default"]
    assert Client().down().state == "stopped"
    assert loss in capsys.readouterr().err


@pytest.mark.parametrize(
    ("persist", "options", "typed", "asks", "stops"),
    [
        (False, [], "\n", True, False),
        (False, [], "y\n", True, True),
        (False, ["--yes"], "", False, True),
        (True, [], "", False, True),
    ],
)
def test_a_terminal_is_asked_before_a_loss_and_only_then(signed_in, persist, options, typed, asks, stops):
    signed_in.routes |= {
        "GET pods/default": pod(persist=persist),
        "DELETE pods/default": pod(state="stopped"),
    }
    code, shown = on_terminal([DEVPODCTL, "down", *options], typed=typed)
    assert ("Go on?" in shown, code == 0, bool(signed_in.seen("DELETE pods/default"))) == (asks, stops, stops)


def test_agreeing_to_lose_a_booking_does_not_end_the_pod_that_it_has_become(signed_in):
    signed_in.routes["GET pods/default"] = in_turn(pod(state="queued", queue=BOOKED), pod())
    signed_in.routes["DELETE pods/default"] = refusal(409, "already_started")
    ctl("down", "--yes", code=1)
    assert "if_waiting" in signed_in.seen("DELETE pods/default")[0].query


def test_rm_removes_the_named_pod_and_needs_a_name(signed_in):
    signed_in.routes["POST pods/prep/remove"] = (204, None)
    assert ctl("rm", "prep").stdout == "Removed pod prep. Your disks are kept.\n"
    ctl("rm", code=2)
    assert [each.route for each in signed_in.requests] == ["POST pods/prep/remove"]
