"""A webhook with no backend refuses every Service of the hub's namespace."""

import json
from contextlib import contextmanager

import pytest

from tests.e2e.jobs.test_life import TWO_NODES, hub, objects_of  # noqa: F401
from tests.support import wait_until
from tests.support.jobs import finished, has_said, job_when, submit


@contextmanager
def services_refused(sandbox, namespace):
    webhook = {
        "name": "no-backend.example.com",
        "clientConfig": {"service": {"namespace": namespace, "name": "no-backend"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [
            {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"]}
        ],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    manifest = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": namespace},
        "webhooks": [webhook],
    }
    sandbox.kubectl("create", "--filename=-", input=json.dumps(manifest))
    try:
        yield
    finally:
        sandbox.kubectl("delete", "validatingwebhookconfiguration", namespace)


@pytest.mark.slow
def test_those_that_need_one_wait_with_the_cause_and_others_go_on_also_after_a_restart(sandbox, hub):  # noqa: F811
    ada, bob = hub.user(), hub.user()
    blocker = submit(bob, "echo training; sleep 600", gpu="toy:8", nodes=2, grace="1s")
    has_said(bob, blocker, "training", 2)
    waits, dropped = (submit(ada, "true", **TWO_NODES) for _ in range(2))
    ada.api.post("pods", json=TWO_NODES).raise_for_status()
    bob.api.post("pods", json={"gpu": "toy:8"}).raise_for_status()
    with services_refused(sandbox, hub.namespace):
        hub.start()
        assert len(ada.api.get("queue").json()) == 3
        bob.api.post(f"jobs/{blocker}/cancel")
        wait_until(lambda: bob.pod()["state"] == "running", 180, "the pod that needs no Service")
        bob.clean_up()
        job_when(ada, waits, lambda job: "failed calling webhook" in (job["message"] or ""), "its reason")
        wait_until(lambda: "failed calling webhook" in ada.pod()["message"], what="the pod's reason")
        assert (ada.pod()["state"], objects_of(hub, waits)) == ("queued", [])
        ada.api.post(f"jobs/{dropped}/cancel")
        assert finished(ada, dropped)["state"] == "cancelled"
    assert finished(ada, waits)["state"] == "succeeded"
    wait_until(lambda: ada.pod()["state"] == "running", 180, "the pod of two nodes")
    assert objects_of(hub, dropped) == []
    ada.clean_up()
