"""The real probe in the real init, with stand-ins for the GPU driver and the cgroup's files."""

import os
import shutil
import signal
import sys

import pytest

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import GPU_READER, all_processes
from tests.agent.local_pod import is_running
from tests.agent.watched_pod import WatchedPod
from tests.support import wait_until

NEVER = {"ago": None, "what": None}
# It keeps the cgroup's count in step with its own, whenever the probe looks.
SPIN = """
import os, time
while not os.path.exists("go"):
    time.sleep(0.05)
began = time.process_time()
while (spent := time.process_time() - began) < 1.2:
    for name, text in (("cpu.stat", f"usage_usec {spent * 1e6:.0f}"), ("cpuacct/cpuacct.usage", f"{spent * 1e9:.0f}")):
        with open(f"{CGROUP}/next", "w") as file:
            file.write(text)
        os.replace(file.name, f"{CGROUP}/{name}")
open("spun", "w")
time.sleep(600)
"""


def reader_of(watched):
    own = (each for each in all_processes() if each.parent == watched.init.pid)
    return next((each.pid for each in own if each.name == GPU_READER), None)


@pytest.mark.parametrize("driver", ["nvml", "nvidia-smi"])
def test_held_memory_is_idle_use_is_busy_and_no_reading_is_blind(empty_pod, driver):
    watched = WatchedPod(empty_pod, driver=driver)
    watched.set_load(5, 70_000)
    held = watched.when(lambda sample: sample["gpu_memory_bytes"] == 2 * 70_000 * 2**20)
    assert (held["v"], held["blind"], held["compute"], held["person"]) == (1, None, NEVER, NEVER)

    watched.set_load(6)
    watched.when(lambda sample: sample["compute"]["what"] == "gpu" and sample["gpu_percent"] == 6)

    for load, words in (("mig", "as under MIG"), ("fail", "NVML")):
        watched.set_load(load)
        blind = watched.when(lambda sample, words=words: words in (sample["blind"] or ""))
        assert (blind["uptime"], blind["gpu_percent"]) == (0, None)

    watched.set_load(0)
    recovered = watched.when(lambda sample: not sample["blind"])
    assert recovered["compute"]["what"] == "gpu"
    assert recovered["uptime"] < recovered["compute"]["ago"]


def test_a_driver_that_hangs_is_blind_and_holds_up_nothing(empty_pod):
    empty_pod.hasten("probe/sampler.py", LEAST_TIMEOUT_SECONDS=1)
    watched = WatchedPod(empty_pod, driver="nvml")
    watched.when(lambda sample: not sample["blind"])
    watched.set_load("hang")
    watched.when(lambda sample: sample["blind"] == "the GPU driver does not answer")
    stuck = reader_of(watched)
    os.kill(stuck, signal.SIGSTOP)
    watched.init.terminate()
    assert watched.init.wait(20) == 0
    if is_running(stuck):  # a container would take it along
        os.kill(stuck, signal.SIGKILL)


def test_gpus_that_cannot_all_be_seen_are_blind(new_pod):
    assert "no NVML, nvidia-smi or amd-smi" in WatchedPod(new_pod(), driver=None).when(bool)["blind"]
    assert "2 of the pod's 8 GPUs" in WatchedPod(new_pod(), DEVPOD_GPUS="8").when(bool)["blind"]
    assert "some are not this pod's" in WatchedPod(new_pod(), DEVPOD_GPUS="1").when(bool)["blind"]


def test_a_steady_copy_is_a_transfer(empty_pod):
    copies = "head -c 4000000 /dev/zero > a; while :; do cp a b; sleep 0.05; done"
    watched = WatchedPod(empty_pod, server=("sh", "-c", copies), DEVPOD_GPUS="0", DEVPOD_PROBE_SECONDS="0.5")
    watched.when(lambda sample: sample["person"]["what"] == "transfer")


@pytest.mark.parametrize("spinner", ["jupyter", "tensorboard"])
def test_cpu_counts_unless_it_is_our_own(empty_pod, spinner):
    program = empty_pod.folder / spinner
    replace_file(program, f"#!{sys.executable}\nCGROUP = {str(empty_pod.cgroup)!r}\n{SPIN}", 0o755)
    server = (str(program),) if spinner == "jupyter" else ("sh", "-c", f"{program}; true")
    watched = WatchedPod(empty_pod, server=server, DEVPOD_GPUS="0", DEVPOD_PROBE_SECONDS="1")
    (empty_pod.home / "go").touch()
    wait_until((empty_pod.home / "spun").exists)
    quiet = watched.after(1)
    assert (quiet["compute"], quiet["gpu_percent"], reader_of(watched)) == (NEVER, None, None)

    watched.set_cpu_seconds(30)
    # The probe marks the burst before it writes the sample that has the figure.
    assert watched.when(lambda sample: sample["cpu_cores"] > 0.25)["compute"]["what"] == "cpu"

    shutil.rmtree(empty_pod.cgroup)
    watched.when(lambda sample: "CPU time cannot be read" in (sample["blind"] or ""))


def test_keys_in_a_terminal_count_and_its_output_does_not(empty_pod):
    keyboard, program = empty_pod.open_terminal()
    an_hour_ago = os.stat(program).st_atime - 3600
    os.utime(program, (an_hour_ago, an_hour_ago))
    watched = WatchedPod(empty_pod, DEVPOD_GPUS="0")
    os.write(program, b"redrawn")
    assert os.read(keyboard, 100) == b"redrawn"
    assert watched.after(0.3)["person"]["ago"] > 3500

    os.write(keyboard, b"x")
    assert os.read(program, 1) == b"x"
    assert watched.when(lambda sample: sample["person"]["ago"] < 60)["person"]["what"] == "terminal"

    # As if it had been closed, with an older one left.
    os.utime(program, (an_hour_ago, an_hour_ago))
    assert watched.after(0.3)["person"]["ago"] < 60


def test_only_the_hub_reads_activity_and_only_once_there_is_a_sample(pod):
    pod.serve("sidecar")
    assert pod.http("activity").get("activity").status_code == 503
    for use, status in ((None, 401), ("ssh", 403), ("logs", 403)):
        assert pod.http(use).get("activity").status_code == status
        assert pod.http(use).post("notice", json={"id": 1, "kind": "", "message": ""}).status_code == status
