import dataclasses
import importlib
import pickle
import pkgutil
from datetime import UTC, datetime

import pytest

from devpod_spawner.client import Client, DevPodError, models
from devpod_spawner.client.models.board import TypeTotals
from devpod_spawner.client.records import Record
from tests.client.scripted import TOKEN, ctl, in_turn, job, place, pod, refusal


def client_results():
    modules = [f"{models.__name__}.{each.name}" for each in pkgutil.iter_modules(models.__path__)]
    found = {
        each
        for name in modules
        for each in vars(importlib.import_module(name)).values()
        if isinstance(each, type)
    }
    return {each for each in found - {Record} if issubclass(each, Record)}


def test_results_take_their_fields_from_the_hubs_and_hold_only_the_clients_own_classes():
    assert len(client_results()) > 30
    for result in client_results():
        assert "__dataclass_fields__" not in vars(result)
        assert {
            kind for kind in result._kinds().values() if dataclasses.is_dataclass(kind)
        } <= client_results()


def test_a_result_is_frozen_and_reads_the_answers_of_newer_and_older_hubs():
    answer = pod(queue=place()) | {"state": "hibernating", "colour": "red"}
    del answer["ranks"]
    read = models.Pod.from_json(answer)
    assert (read.state, read.ranks, read.json) == ("hibernating", [], answer)
    assert {read.queue} == {models.Place.from_json(place())}
    assert pickle.loads(pickle.dumps(read)) == read
    for name in ("state", "json", "colour"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(read, name, None)
    totals = dict.fromkeys(("total", "held", "idle", "unknown", "foreign", "free", "waiting"), 1)
    assert TypeTotals.from_json(totals | {"gpu_type": "h100", "title": "H100"}).unavailable == 0


@pytest.mark.parametrize("answer", [{"name": "default"}, [], None, pod() | {"started_at": "soon"}])
def test_an_answer_of_another_shape_is_refused(answer):
    with pytest.raises(DevPodError, match="not a Pod"):
        models.Pod.from_json(answer)


def test_results_are_typed_and_show_in_a_notebook_as_text(signed_in):
    signed_in.routes["GET jobs"] = [job(name="<script>x</script>")]
    client = Client()
    jobs = client.jobs()
    assert jobs[0].submitted_at == datetime(2030, 1, 1, 12, tzinfo=UTC)
    for shown in (jobs._repr_html_(), jobs[0]._repr_html_()):
        assert "<table" in shown
        assert "&lt;script&gt;x" in shown
        assert "<script>" not in shown
    assert TOKEN not in repr(client)


@pytest.mark.parametrize(
    ("choices", "is_same"),
    [
        ({}, True),
        ({"gpu": "H100:2", "image": "torch"}, True),
        ({"gpu": "h100"}, False),
        ({"gpu": "cpu"}, False),
        ({"image": "other"}, False),
        ({"duration": "2h"}, False),
    ],
)
def test_up_accepts_a_running_pod_only_if_it_is_what_was_asked_for(signed_in, choices, is_same):
    signed_in.routes["POST pods"] = refusal(409, "pod_exists")
    signed_in.routes["GET pods/default"] = pod(gpu_type="h100", gpus=2, image="torch")
    if is_same:
        assert Client().up(**choices).state == "running"
    else:
        with pytest.raises(DevPodError, match="already running, with h100:2"):
            Client().up(**choices)


def test_up_waits_for_a_stopping_pod_and_starts_it_again(signed_in):
    signed_in.routes["POST pods"] = in_turn(refusal(409, "pod_stopping"), pod(state="starting"))
    signed_in.routes["GET pods/default"] = in_turn(pod(stage="stopping"), pod(state="stopped"), pod(gpus=1))
    assert Client().up(gpu="h100").gpus == 1


def test_a_failed_start_raises_with_the_hubs_reason(signed_in):
    signed_in.routes["POST pods"] = pod(state="starting")
    signed_in.routes["GET pods/default"] = pod(state="failed", reason="quota", message="Over quota.")
    with pytest.raises(DevPodError, match="Over quota") as raised:
        Client().up()
    assert raised.value.reason == "quota"


def test_a_pod_never_hands_out_the_hubs_inner_address(hub, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_API_URL", f"{hub.url}hub/api")
    monkeypatch.setenv("JUPYTERHUB_API_TOKEN", TOKEN)
    hub.routes |= {"GET pods/default": pod(), "POST pods/default/ticket": {"url": "/ssh/", "ticket": "t"}}
    assert Client().pod().url == "/user/ada/"
    assert "public_url" in ctl("proxy", "devpod", code=1).stderr
    monkeypatch.setenv("JUPYTERHUB_PUBLIC_HUB_URL", "https://hub.example.org/")
    assert Client().pod().url == "https://hub.example.org/user/ada/"


def test_wait_gives_up_when_told_to(signed_in):
    signed_in.routes["GET jobs/j1"] = job()
    with pytest.raises(DevPodError, match="still running"):
        Client().wait("j1", timeout=0.1)


def test_results_are_frozen_and_a_changed_copy_has_json():
    answer = job() | {"newer": 1}
    first = models.Job.from_json(answer)
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.name = "other"
    with pytest.raises(dataclasses.FrozenInstanceError):
        del first.name
    renamed = dataclasses.replace(first, name="other")
    assert first.json == answer
    assert models.Job.from_json(renamed.json) == renamed != first
