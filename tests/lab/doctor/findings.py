"""Asking the doctor, and reading what it finds."""

import json
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

from devpod_spawner import Client
from devpod_spawner.core.manifests.doctor import ANCHOR, PAIR
from tests.support import wait_until

HOST = "kubernetes.io/hostname"


class Findings(list):
    """Holds every finding that a test sees to its promise of a fix."""

    def __init__(self, found):
        super().__init__(SimpleNamespace(**getattr(each, "json", each)) for each in found)
        assert all(bool(each.fix) == (each.status != "ok") for each in self), self

    def of(self, status):
        return {(each.check, each.reason) for each in self if each.status == status}

    def one(self, status, reason, *words):
        text = [
            f"{each.message} {each.fix}" for each in self if (each.status, each.reason) == (status, reason)
        ]
        assert any(all(word in each for word in words) for each in text), (status, reason, words, self)


def diagnose(*arguments, **options):
    return Findings(Client.diagnose(*arguments, **options))


def examine(admin):
    return Findings(admin.api.post("admin/doctor").raise_for_status().json())


def probe(admin, **which):
    answer = admin.api.post("admin/doctor/probes", json=which, timeout=240).raise_for_status()
    records = [json.loads(line) for line in answer.text.splitlines()]
    assert records[-1] == {"end": True}
    return Findings(record["finding"] for record in records if "finding" in record)


def probe_objects(hub, kinds="pods,jobs,networkpolicies"):
    found = json.loads(hub.kubectl("get", kinds, "--output=json"))["items"]
    return [each for each in found if is_of_a_probe(each["metadata"])]


def is_of_a_probe(metadata):
    return metadata["name"].startswith(ANCHOR) or PAIR in metadata.get("labels", {})


def port_of(hub):
    return urlsplit(hub.url).port


@contextmanager
def probes_under_way(hub, admin):
    with admin.api.stream("POST", "admin/doctor/probes", json={"gpus": False}) as answer:
        assert answer.status_code == 200
        wait_until(lambda: probe_objects(hub, "pods"), what="a probe pod")
        yield
