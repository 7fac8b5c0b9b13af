"""Warnings, notices and the end of a lease, with no hub anywhere."""

import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from devpod_spawner.agent.common.notices import MOST_KEPT
from devpod_spawner.agent.init.lease import Warnings, describe_end
from tests.agent.local_pod import is_running
from tests.agent.watched_pod import WatchedPod, shown
from tests.support import wait_until

NOON = datetime(2027, 1, 12, 12, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
SAVES = "sh -c 'trap \"sleep 0.3; touch checkpoint; exit 0\" TERM; sleep 600 & echo $$ >ready; wait'"
WILL_NOT_GO = "setsid sh -c 'trap \"\" TERM HUP; echo $$ >ready; exec sleep 120' >/dev/null 2>&1"
# The grace is short only where it is waited out, so that no save races it.
each_kind_of_work = pytest.mark.parametrize(
    ("work", "grace"), [(SAVES, "600"), (WILL_NOT_GO, "0.5")], ids=["saves", "will not go"]
)


def in_a_script(work):
    return "sh", "-c", f"trap 'exit 0' TERM; {work} & wait"


def pid_when_ready(pod):
    return int(wait_until(lambda: (pod.home / "ready").exists() and (pod.home / "ready").read_text()))


def showing(pod):
    return json.loads((pod.root / "run" / "showing.json").read_text())


def test_each_threshold_warns_once_and_again_after_an_extension():
    warnings = Warnings((1800, 300))

    def due(end, minutes):
        return [m for m in minutes if warnings.take_due(NOON + end * MINUTE, NOON + m * MINUTE)]

    assert due(60, range(58)) == [30, 55]
    assert due(120, range(58, 119)) == [90, 115]
    assert due(123, range(119, 125)) == [119]
    assert not warnings.take_due(None, NOON)


@pytest.mark.parametrize(("seconds", "words"), [(-5, "0s"), (1, "1s"), (1799.2, "30m"), (7260, "2h1m")])
def test_the_time_left_is_put_in_words(seconds, words):
    assert describe_end(NOON, NOON - timedelta(seconds=seconds)) == f"in {words}, at 12:00 UTC"


def test_terminals_are_warned_and_told_of_an_extension(pod):
    keyboard, _ = pod.open_terminal()
    _, full = pod.open_terminal()
    os.set_blocking(full, False)
    with pytest.raises(BlockingIOError):
        any(os.write(full, bytes(1000)) is None for _ in range(10_000))
    pod.end_lease_in(20 * 60)
    pod.launch("sleep", "600", env={"DEVPOD_POD": "train"})
    warning = wait_until(lambda: shown(keyboard))
    assert "lease ends in 20m," in warning
    assert "devpodctl extend train --by 1h" in warning

    pod.end_lease_in(3 * 3600)
    assert "was extended. It ends in 3h," in wait_until(lambda: shown(keyboard))
    wait_until(lambda: showing(pod) == [])


@each_kind_of_work
def test_a_pod_ends_itself_after_the_leeway_and_gives_its_work_the_grace_period(pod, work, grace):
    pod.hasten("init/processes/shutdown.py", SESSION_HOST_SECONDS=0.1)
    pod.end_lease_in(-60)
    init = pod.launch(*in_a_script(work), env={"DEVPOD_LEASE_LEEWAY": "900", "DEVPOD_GRACE": grace})
    pid = pid_when_ready(pod)
    wait_until((pod.root / "run" / "showing.json").exists)
    assert init.poll() is None

    overdue_from = time.monotonic()
    pod.end_lease_in(-901)
    assert init.wait(60) == 0
    assert (pod.home / "checkpoint").exists() == (work == SAVES)
    assert work == SAVES or time.monotonic() - overdue_from >= float(grace)
    assert pod.termination_log.read_text() == "lease_ended"
    wait_until(lambda: not is_running(pid), 30)


@each_kind_of_work
def test_a_rank_that_meets_its_limit_has_not_succeeded_however_it_exits(pod, work, grace):
    job = pod.start_job(*in_a_script(work), env={"DEVPOD_GRACE": grace})
    pid = pid_when_ready(pod)
    pod.end_lease_in(-121)
    assert job.wait(60) == 143
    assert (pod.home / "checkpoint").exists() == (work == SAVES)
    assert not is_running(pid)
    assert (pod.report()["reason"], pod.report()["signalled"]) == ("time_limit", False)


def test_a_rank_that_still_waits_for_its_peers_meets_its_limit_too(pod):
    pod.end_lease_in(-121)
    assert pod.job("touch", "ran", env={"NNODES": "2"}).returncode == 143
    assert (pod.report()["reason"], (pod.home / "ran").exists()) == ("time_limit", False)


def test_notices_are_shown_once_as_plain_text_until_they_are_answered(empty_pod):
    pod = empty_pod
    keyboard, program = pod.open_terminal()
    os.utime(program, (1, 1))
    watched = WatchedPod(pod)

    def send(number, message, keep=False):
        notice = {"id": number, "kind": "any", "message": message, "keep": keep}
        watched.hub.post("notice", json=notice).raise_for_status()

    def messages():
        return [each["message"] for each in showing(pod)]

    hostile = "a\x1b[2Jb\x9bc\nd\u202ee\ud7ff"
    for _ in range(2):
        send(1, hostile)
    assert wait_until(lambda: shown(keyboard)) == "\r\n\a[devpod] a [2Jb c d e \r\n"

    for answer in (lambda: watched.hub.delete("notice"), lambda: watched.set_load(90)):
        send(0, "Idle.", keep=True)
        wait_until(lambda: messages() == [hostile, "Idle."])
        assert shown(keyboard) == "\r\n\a[devpod] Idle.\r\n"
        answer()
        wait_until(lambda: messages() == [hostile])

    for number in range(100, 130):
        send(number, str(number))
    wait_until(lambda: messages() == [str(number) for number in range(130 - MOST_KEPT, 130)])


def test_announcements_go_to_jupyterlab_and_new_logins_until_their_end_and_to_no_terminal(empty_pod):
    pod = empty_pod
    keyboard, _ = pod.open_terminal()
    hub, for_logins = WatchedPod(pod).hub, pod.root / "run/announcements"
    current, ended = (
        {"id": key, "message": f"Café {key}", "until": at} for key, at in [("a", 2**33), ("b", 1)]
    )
    hub.put("notice", json=[current, ended]).raise_for_status()
    assert wait_until(lambda: showing(pod)) == [
        {"id": "announcement-a", "message": "Announcement: Café a", "keep": False}
    ]
    assert for_logins.read_text() == "Announcement: Café a\n\n"
    assert hub.put("notice", json=[{"id": "a"}]).status_code == 400
    hub.put("notice", json=[]).raise_for_status()
    wait_until(lambda: not showing(pod))
    assert (for_logins.read_text(), shown(keyboard)) == ("", "")


def test_a_bad_notice_is_refused(pod):
    pod.serve("sidecar")
    hub = pod.http("activity")
    for body in (b"", b"[" * 9999, b'{"id": "../x", "kind": "", "message": ""}', b'{"id": 1}'):
        assert hub.post("notice", content=body).status_code == 400
    assert hub.post("notice", content=bytes(100_000)).status_code == 413
    assert hub.post("activity").status_code == 405
