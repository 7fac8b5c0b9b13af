"""A dev pod's sidecar beside its init, with the test in the kubelet's place."""

import signal

import pytest

from tests.support import wait_until

# It saves until the test lets it end.
SAVES = (
    "trap 'touch saving; until [ -e saved ]; do sleep 0.05; done; exit' TERM; touch ready; sleep 600 & wait"
)


@pytest.fixture
def sidecar(pod):
    pod.hasten("sidecar/outlasting.py", LOOK_SECONDS=0.02)
    (pod.root / "ready").touch()
    return pod.serve("sidecar")


def launched(pod):
    (pod.home / "ready").unlink(missing_ok=True)
    init = pod.launch("sh", "-c", 'sh -c "$0" & wait; sleep 600', SAVES)
    wait_until((pod.home / "ready").exists)
    return init


def still_serves(pod):
    return pod.http(None).get("activity").status_code == 401


def test_at_a_stop_it_serves_until_the_users_container_has_ended(pod, sidecar):
    init = launched(pod)
    sidecar.terminate()
    init.terminate()
    wait_until((pod.home / "saving").exists)
    assert still_serves(pod)
    (pod.home / "saved").touch()
    assert (init.wait(30), sidecar.wait(30)) == (0, 0)


def test_it_stays_through_restarts_of_the_users_container_and_ends_with_the_pod(pod, sidecar):
    (pod.home / "saved").touch()
    failed_its_probe = launched(pod)
    failed_its_probe.terminate()
    assert failed_its_probe.wait(30) == 0
    assert pod.launch("no-such-server").wait(30) == 78
    assert still_serves(pod)

    assert (pod.launch("true").wait(30), sidecar.wait(30)) == (0, 0)
    assert pod.start(pod.root / "libexec" / "launch", "touch", "ran").wait(30) == 0
    assert not (pod.home / "ran").exists()


def test_after_a_signal_with_no_init_it_asks_to_be_started_again(sidecar):
    sidecar.terminate()
    assert sidecar.wait(30) == 128 + signal.SIGTERM


def test_it_ends_with_the_lease_where_the_images_entrypoint_never_ran_the_init(pod, sidecar):
    pod.end_lease_in(-60)
    assert still_serves(pod)
    pod.end_lease_in(-121)
    assert sidecar.wait(30) == 0
