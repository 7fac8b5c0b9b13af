"""What shells and JupyterLab are told before a stop, and at it."""

import json

import pytest

from tests.agent.local_pod import PIPES, finish
from tests.agent.watched_pod import shown
from tests.support import wait_until

SERVER = ("sh", "-c", "touch up; exec sleep 600")


@pytest.mark.parametrize(
    ("workspace", "seconds", "words"),
    [
        ("data", -1, "lease has ended, so it is stopping. Your disks are kept."),
        ("(scratch)", 9000, "is being stopped. The files in its scratch workspace"),
    ],
)
def test_terminals_and_commands_are_told_why_they_end(pod, workspace, seconds, words):
    keyboard, _ = pod.open_terminal()
    pod.end_lease_in(seconds)
    init = pod.launch(*SERVER, env={"DEVPOD_WORKSPACE": workspace})
    wait_until((pod.home / "up").exists)
    command = pod.start(
        pod.root / "libexec" / "shell", "-c", "until [ -e ~/go ]; do sleep 0.05; done", **PIPES
    )
    init.terminate()
    assert init.wait(20) == 0
    assert words in shown(keyboard)
    (pod.home / "go").touch()
    assert words in finish(command).stderr


def test_each_warning_on_a_scratch_pod_says_that_its_files_will_be_lost(pod):
    keyboard, _ = pod.open_terminal()
    pod.end_lease_in(60)
    pod.launch(*SERVER, env={"DEVPOD_WORKSPACE": "(scratch)"})
    wait_until((file := pod.root / "run" / "showing.json").exists)
    lease, at_start = json.loads(file.read_text())
    [in_terminal] = (line for line in shown(keyboard).splitlines() if "lease ends" in line)
    for text in (in_terminal, lease["before"], lease["after"], at_start["message"]):
        assert "lost" in text
        assert "Save" not in text
        assert "kept" not in text
