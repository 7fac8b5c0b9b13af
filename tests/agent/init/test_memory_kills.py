"""A process that is killed for memory is explained to the user."""

import pytest

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.notices import read_notices
from devpod_spawner.agent.init.memory.kills import MemoryKills
from tests.agent.watched_pod import WatchedPod, shown
from tests.support import wait_until

V1 = ("memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill {}\n")
V2 = ("memory.events", "max 9\noom 9\noom_kill {}\noom_group_kill 0\n")


@pytest.mark.parametrize(("name", "text"), [V1, V2])
def test_new_kills_are_told_of_but_not_each_of_a_pool(tmp_path, monkeypatch, name, text):
    monkeypatch.setattr(paths, "CGROUP", tmp_path)
    monkeypatch.setattr(paths, "NOTICES", tmp_path / "notices")
    replace_file(tmp_path / name, text.format(1))
    kills = MemoryKills()
    for now, count in ((1000, 1), (1001, 2), (1002, 3), (1003, 5), (1011, 5), (1100, 5)):
        replace_file(tmp_path / name, text.format(count))
        kills.report_new(now)
    assert [notice.at for notice in read_notices()] == [1001, 1011]


def test_terminals_are_told(empty_pod):
    keyboard, _ = empty_pod.open_terminal()
    WatchedPod(empty_pod)
    replace_file(empty_pod.cgroup / V2[0], V2[1].format(1))
    assert "ran out of memory" in wait_until(lambda: shown(keyboard))
