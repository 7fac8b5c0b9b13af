import dataclasses
import importlib
import pkgutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

import devpod_spawner
from devpod_spawner.client import Client, DevPodError, formats, models
from devpod_spawner.client.api.admin import Admin
from devpod_spawner.client.records import Record
from devpod_spawner.core.api import admin as admin_results
from devpod_spawner.core.api import disks as disk_results
from devpod_spawner.core.api import results
from devpod_spawner.core.api import usage as usage_results
from devpod_spawner.core.doctor.findings import Finding
from devpod_spawner.core.storage.shared_volumes import SharedVolumeView
from devpod_spawner.core.usage import top
from tests.client.scripted import TOKEN, ctl, in_turn, job, pod, refusal


def declared_results():
    for module in pkgutil.iter_modules(models.__path__):
        for each in vars(importlib.import_module(f"{models.__name__}.{module.name}")).values():
            if isinstance(each, type) and each is not Record and "__dataclass_fields__" in vars(each):
                yield each


def test_results_have_the_fields_that_the_hub_sends():
    hubs = vars(results) | vars(admin_results) | vars(disk_results) | vars(usage_results)
    hubs |= {"User": results.Me, "Finding": Finding, "SharedVolume": SharedVolumeView, "Use": top.Use}
    ours = {each.__name__: {field.name for field in dataclasses.fields(each)} for each in declared_results()}
    assert len(ours) > 30
    assert ours == {name: {"json", *hubs[name].model_fields} for name in ours}


def test_every_method_is_documented():
    manual = (Path(__file__).parents[2] / "docs/python-client.md").read_text()
    methods = [name for name in (*dir(devpod_spawner.Client), *dir(Admin)) if not name.startswith("_")]
    assert [name for name in methods if f"`{name}" not in manual and f".{name}(" not in manual] == []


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


@pytest.mark.parametrize(
    ("seconds", "text"), [(-5, "0s"), (59.9, "59s"), (3599, "1h"), (5400, "1h30m"), (183600, "2d3h")]
)
def test_spans(seconds, text):
    assert formats.span(seconds) == text
