import asyncio
from datetime import UTC, datetime

import pytest

from devpod_spawner.cluster.signal import Signal
from devpod_spawner.control.pods import lifecycle
from devpod_spawner.control.pods.lifecycle import once_it_takes_ssh
from devpod_spawner.core import names
from devpod_spawner.core.pods.diagnosis import diagnose_start


class Cache(Signal):
    def __init__(self, pod, *events):
        super().__init__()
        self._pod, self.events = pod, list(events)

    def pod(self, _name):
        return self._pod

    def events_about(self, _uids):
        return self.events


def pod(*, waiting="PodInitializing", restarts=0, address=True, **metadata):
    state = {"waiting": {"reason": waiting}} if waiting else {"running": {}}
    status = {"containerStatuses": [{"name": "notebook", "state": state, "restartCount": restarts}]}
    return {
        "metadata": {"name": "ada", "uid": "1", "labels": {names.KIND: "pod"}, **metadata},
        "spec": {"containers": [{"name": "notebook"}]},
        "status": status | ({"podIP": "192.0.2.1"} if address else {}),
    }


def event(reason="Started", container="spec.containers{notebook}"):
    return {"reason": reason, "involvedObject": {"fieldPath": container}}


@pytest.mark.parametrize(
    ("current", "events", "is_open"),
    [
        (pod(waiting=None), [], True),
        (pod(), [event()], True),
        (pod(), [event("Pulling"), event(container="spec.initContainers{sshd}")], False),
        (pod(address=False), [event()], False),
        (pod(waiting="CrashLoopBackOff"), [event()], False),
        (pod(restarts=1), [event()], False),
        (pod(deletionTimestamp="2026-01-01T00:00:00Z"), [event()], False),
        (pod(waiting=None, uid="2"), [], False),
        (None, [], False),
    ],
)
async def test_the_kubelets_event_counts_only_for_a_first_start(monkeypatch, current, events, is_open):
    monkeypatch.setattr(lifecycle, "_SSH_TIMEOUT_SECONDS", 0)
    assert await once_it_takes_ssh(Cache(current, *events), pod()) == (current if is_open else None)


async def test_a_request_that_comes_just_before_is_answered_at_the_event(monkeypatch):
    monkeypatch.setattr(lifecycle, "_SSH_TIMEOUT_SECONDS", 600)
    cache = Cache(pod())
    asking = asyncio.create_task(once_it_takes_ssh(cache, pod()))
    await asyncio.sleep(0)
    assert not asking.done()
    cache.events.append(event())
    cache.notify()
    assert await asking == pod()


@pytest.mark.parametrize(("events", "has_begun"), [([event()], True), ([event("Pulled")], False)])
def test_a_start_is_told_of_the_event_too(events, has_begun):
    starting = pod(creationTimestamp="2026-01-01T00:00:00Z")
    starting["spec"]["nodeName"] = "a"
    assert diagnose_start(starting, events, [], datetime.now(UTC)).has_just_begun is has_begun
