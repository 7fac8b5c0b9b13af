"""How the client names, asks for and compares the nodes of a dev pod."""

import pytest

from devpod_spawner.client import Client, DevPodError
from devpod_spawner.client.ssh.tickets import get_ticket
from tests.client.scripted import ctl, in_turn, pod, refusal

TICKET = {"url": "/devpod-ssh/peer/", "ticket": "signed"}


def ticket_for(name, auto_start=False):
    return get_ticket(Client()._hub, name, auto_start=auto_start, report=print)[1]


def test_a_rank_that_is_no_jobs_is_a_pods_and_is_waited_for_under_the_pods_name(signed_in):
    signed_in.routes |= {
        "POST jobs/train/ticket": refusal(404, "no_such_job"),
        "POST pods/train/ticket": in_turn(refusal(409, "pod_starting"), TICKET),
        "GET pods/train": pod(name="train", state="starting"),
    }
    assert ticket_for("train_1") == "signed"
    assert signed_in.requests[-1].body == {"rank": 1}


def test_a_stopped_or_unknown_pod_is_named_without_its_rank(signed_in):
    signed_in.routes |= {
        "POST pods/default/ticket": refusal(409, "pod_stopped"),
        "GET pods/default": pod(state="stopped"),
        "POST jobs/trian/ticket": refusal(404, "no_such_job"),
        "POST pods/trian/ticket": refusal(404, "no_such_pod", "You have no pod 'trian'."),
    }
    with pytest.raises(DevPodError, match="Pod default is stopped"):
        ticket_for("default_1")
    with pytest.raises(DevPodError, match=r"no job trian\. You have no pod 'trian'"):
        ticket_for("trian_1")


def test_a_running_pod_is_not_taken_for_one_with_other_nodes(signed_in):
    signed_in.routes |= {
        "POST pods": refusal(409, "pod_exists"),
        "GET pods/default": pod(gpu_type="h100", gpus=8, nodes=2),
    }
    assert Client().up(gpu="h100:8", nodes=2).nodes == 2
    assert Client().up().nodes == 2
    for other in ({"nodes": 3}, {"gpu": "h100:8"}):
        with pytest.raises(DevPodError, match="already running, with 2 × h100:8"):
            Client().up(**other)


def test_a_forecast_is_for_all_that_up_would_ask(signed_in):
    nothing = dict.fromkeys(("position", "estimated_start", "message"))
    signed_in.routes["GET queue/forecast"] = {"starts_now": True, **nothing}
    said = ctl("queue", "--gpu=h100", "--nodes=2", "--profiling", "--image=torch", "--disk=runs").stdout
    assert said == "A pod with h100 on each of 2 nodes would start now.\n"
    asked = set(signed_in.requests[-1].query.split("&"))
    assert asked == {"gpu=h100", "nodes=2", "profiling=true", "image=torch", "disk=runs"}
    assert "need --gpu" in ctl("queue", "--nodes=2", code=2).stderr
