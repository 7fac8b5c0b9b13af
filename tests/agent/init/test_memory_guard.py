"""Init's kill of a greedy process, on made-up figures. tests/vm has it under a real cgroup v2."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.init.memory.forecast import MIB, Forecast, Growth
from devpod_spawner.agent.init.memory.guard import memory_guard
from devpod_spawner.agent.init.memory.kills import MemoryKills
from devpod_spawner.agent.init.memory.use import MemoryCgroup, ProcessMemory, Use
from devpod_spawner.core.idle.probe import Reading, memory_notices
from tests.agent.local_pod import PIPES, finish
from tests.agent.watched_pod import WatchedPod, shown
from tests.support import wait_until

GIB = 1024 * MIB
STAT = """\
anon {anon}
file {file}
kernel 0
shmem {shmem}
shmem_thp 0
inactive_anon {anon}
active_anon {shmem}
inactive_file {cached}
active_file 0
slab_reclaimable 0
slab_unreclaimable 0
workingset_activate_file 999999999
"""


def set_use(cgroup, anon, cached=0, shmem=0):
    """In MiB. The total is last, and changes with each call here, so no reader is left with half of it."""
    anon, cached, shmem = anon * MIB, cached * MIB, shmem * MIB
    replace_file(
        cgroup / "memory.stat", STAT.format(anon=anon, cached=cached, shmem=shmem, file=cached + shmem)
    )
    replace_file(cgroup / "memory.current", f"{anon + cached + shmem}\n")


def make_cgroup(cgroup, *pids, limit=GIB, group=1):
    files = {"memory.max": limit, "memory.oom.group": group, "memory.swap.max": 0}
    for name, value in (files | {"cgroup.procs": "\n".join(map(str, pids))}).items():
        replace_file(cgroup / name, f"{value}\n")
    set_use(cgroup, 100)
    return MemoryCgroup(cgroup)


def free_at_the_kill(limit, rate, *, up_to=None, late=0.0002, starts=3.3):
    """A program takes `rate` bytes a second after a quiet time. None if it is let live."""
    forecast, now = Forecast(cpus=16), 0.0
    while now < starts + limit / rate + 5:
        use = Use(int(min(limit / 4 + max(0, now - starts) * rate, up_to or 2 * limit)), limit)
        if forecast.shortfall(use, now):
            return use.free
        now += forecast.pause + late
    return None


@pytest.mark.parametrize("late", [0.0002, 0.02])
@pytest.mark.parametrize(
    ("limit", "rate"), [(GIB, 20 * MIB), (GIB, GIB), (8 * GIB, 10 * GIB), (200 * GIB, 30 * GIB)]
)
def test_slow_and_fast_programs_are_caught_in_time_and_not_long_before(limit, rate, late):
    for starts in (3.0, 3.3, 3.77):
        assert rate * 0.005 < free_at_the_kill(limit, rate, late=late, starts=starts) < limit / 8


@pytest.mark.parametrize(("limit", "rate"), [(GIB, GIB), (8 * GIB, 3 * GIB), (200 * GIB, 30 * GIB)])
def test_a_program_that_takes_nearly_all_and_stops_lives(limit, rate):
    assert free_at_the_kill(limit, rate, up_to=0.97 * limit) is None


def test_on_a_busy_cpu_there_is_room_for_what_workers_take_while_we_wait_for_a_turn():
    rate, turn = 500 * MIB, 0.1
    assert free_at_the_kill(GIB, rate, late=turn) > 1.5 * rate * turn


def test_nothing_is_killed_at_the_very_limit_while_the_use_does_not_grow():
    forecast = Forecast(cpus=2)
    assert not any(forecast.shortfall(Use(GIB - MIB, GIB), tick / 100) for tick in range(100))


@pytest.mark.parametrize(("limit", "pause"), [(4 * GIB, 0.1), (64 * GIB, 1)])
def test_an_idle_pod_is_seldom_looked_at(limit, pause):
    forecast = Forecast(cpus=192)
    forecast.shortfall(Use(200 * MIB, limit), 0)
    assert forecast.pause >= pause


def test_a_killed_process_gets_time_to_give_its_memory_back_unless_others_take_the_rest():
    forecast = Forecast(cpus=2)
    forecast.shortfall(Use(GIB - 30 * MIB, GIB), 0)
    assert forecast.shortfall(Use(GIB - 15 * MIB, GIB), 0.01)
    forecast.note_kill(Use(GIB - 15 * MIB, GIB))
    assert not forecast.shortfall(Use(GIB - 14 * MIB, GIB), 0.02)
    assert not forecast.shortfall(Use(GIB - 13 * MIB, GIB), 60)
    assert forecast.shortfall(Use(GIB - 5 * MIB, GIB), 60.01)


def test_the_next_greedy_program_is_caught_as_early_as_the_first():
    forecast = Forecast(cpus=2)
    forecast.note_kill(Use(GIB - 5 * MIB, GIB))
    forecast.shortfall(Use(GIB // 2, GIB), 0)
    assert forecast.shortfall(Use(GIB - 15 * MIB, GIB), 1)


def victims(*moments, shortfall=1, apart=1, shared=0):
    """Each moment has sizes by pid, in hundredths of the limit, and under None what is in no process's size."""
    growth = Growth()
    for number, sizes in enumerate(moments):
        use = Use(sum(sizes.values()), 100, min(shared, sizes.get(None, 0)))
        processes = {pid: ProcessMemory(pid, pid // 10, "python", size) for pid, size in sizes.items() if pid}
        if growth.is_due(use, number * apart):
            growth.note(use, processes, number * apart)
    return [each.pid for each in growth.greediest(use, processes, shortfall)]


def test_the_process_that_grew_is_killed_and_not_the_largest():
    assert victims({2: 5}, {2: 60}, {2: 60, 3: 5}, {2: 60, 3: 39}) == [3]
    assert victims({2: 60}, {2: 60, 3: 15}, {2: 60, 3: 35}, {2: 64, 3: 35}) == [3]


def test_a_run_that_has_long_held_nearly_all_outlives_a_cell_that_takes_the_rest():
    assert victims({2: 5}, {2: 70}, {2: 90}, {2: 93}, {2: 93, 3: 6}, apart=60) == [3]


def test_a_slow_leak_is_blamed_and_not_the_larger_run_beside_it():
    assert victims(*({2: 60, 3: leaked} for leaked in range(40)), apart=600) == [3]


def test_a_program_that_has_closed_its_files_in_shared_memory_is_blamed():
    assert victims({2: 60}, {2: 60, 3: 1, None: 38}, shared=38) == [3]


def test_a_small_newcomer_is_not_blamed_for_the_last_straw():
    assert victims({2: 5}, {2: 70}, {2: 97}, {2: 97}, {2: 97, 3: 2}, apart=60) == [2]


def test_of_many_small_workers_as_many_go_as_it_takes():
    workers = dict.fromkeys(range(40, 75), 2)
    killed = victims({2: 9, 3: 20}, {2: 9, 3: 20, **workers}, shortfall=5)
    assert len(killed) == 3
    assert set(killed) <= set(workers)


def test_growth_that_no_process_shows_is_blamed_on_the_largest():
    assert victims({2: 10, 3: 40}, {2: 10, 3: 40, None: 49}) == [3]


def test_a_fork_is_not_blamed_for_its_parents_pages():
    growth, trainer = Growth(), ProcessMemory(2, 1, "python", 60)
    growth.note(Use(60, 100), {2: trainer}, 0)
    now = {2: trainer, 3: ProcessMemory(3, 2, "python", 60), 4: ProcessMemory(4, 1, "python", 39)}
    assert [each.pid for each in growth.greediest(Use(99, 100), now, 1)] == [4]


def test_cached_files_are_not_use_and_files_in_shared_memory_are(tmp_path):
    cgroup = make_cgroup(tmp_path)
    set_use(tmp_path, 100, cached=624, shmem=300)
    assert cgroup.use() == Use(400 * MIB, GIB, 300 * MIB)
    set_use(tmp_path, 600, cached=124, shmem=300)
    assert cgroup.use().used == 900 * MIB


def test_a_file_in_shared_memory_counts_for_the_process_that_has_it_open(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "SHARED_MEMORY", tmp_path)
    (tmp_path / "batches").write_bytes(b"x" * 8 * MIB)
    with (
        (tmp_path / "batches").open() as file,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file) as cat,
    ):
        cgroup = make_cgroup(tmp_path, cat.pid)
        sizes = [cgroup.processes(with_shared_files=flag)[cat.pid].size for flag in (False, True)]
    assert sizes[0] < 8 * MIB <= sizes[1]


@pytest.mark.parametrize("changes", [{"group": 0}, {"limit": "max"}, None])
def test_it_is_left_to_the_kernel_where_that_kills_one_process(tmp_path, monkeypatch, changes):
    monkeypatch.setattr(paths, "CGROUP", tmp_path)
    if changes:
        make_cgroup(tmp_path, **changes)
    assert memory_guard(MemoryKills()) is None


# It plays the kernel's part too: it joins the cgroup, and reports more use until it is killed.
GREEDY = """\
import os, pathlib, sys, time
cgroup, held = pathlib.Path(sys.argv[1]), b"x" * 64 * 2**20
with (cgroup / "cgroup.procs").open("a") as processes:
    print(os.getpid(), file=processes)
for used in range(1010 * 2**20, 1024 * 2**20, 2**12):
    (cgroup / "draft").write_text(str(used))
    (cgroup / "draft").replace(cgroup / "memory.current")
    time.sleep(0.01)
"""


def test_a_dev_pod_goes_on_and_tells_ssh_its_terminals_and_the_hub(empty_pod):
    bystander = empty_pod.start("sleep", "600")
    make_cgroup(empty_pod.cgroup, bystander.pid)
    keyboard, _ = empty_pod.open_terminal()
    watched = WatchedPod(empty_pod)
    (empty_pod.home / "greedy.py").write_text(GREEDY)
    killed = empty_pod.shell("-c", f"{sys.executable} ~/greedy.py {empty_pod.cgroup}")
    assert (killed.returncode, bystander.poll(), watched.init.poll()) == (137, None, None)
    assert "This pod ran out of memory, so python" in killed.stderr
    assert "was killed, holding" in wait_until(lambda: shown(keyboard))
    assert empty_pod.shell("-c", "true").stderr == ""

    reading = Reading(**watched.when(lambda sample: "memory_kill" in sample))
    [notice] = memory_notices(reading, datetime(2026, 3, 1, 14, 5, 59, tzinfo=UTC))
    assert notice.startswith("At 14:05 UTC: This pod ran out of memory, so python")
    assert notice.endswith("as does --memory on resize or run.")


def test_a_job_fails_as_out_of_memory_and_its_log_says_who_was_killed(pod):
    make_cgroup(pod.cgroup)
    ended = finish(pod.start_job(sys.executable, "-c", GREEDY, pod.cgroup, **PIPES))
    assert (ended.returncode, pod.report()["reason"]) == (137, "out_of_memory")
    assert "This pod ran out of memory, so python" in ended.stdout
