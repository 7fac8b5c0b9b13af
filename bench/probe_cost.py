"""The probe's share of one core, beside `top` looking at the same machine as often.

    python -m bench.probe_cost

Each case is the real init with its default settings, as a local process that reads this machine's
cgroup. The GPU drivers are stand-ins, so a real driver's own time is not in the figures; the last case
has a tool that takes as long as one written in Python.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import GPU_READER, all_processes
from tests.agent.local_pod import LocalPod
from tests.agent.watched_pod import WatchedPod

SLOW_TOOL = f"""#!{sys.executable}
import time
while time.process_time() < 0.3: pass
print('[{{"usage": {{"gfx_activity": 0}}}}]')
"""
CASES: dict[str, dict[str, Any]] = {
    "no_gpu": {"DEVPOD_GPUS": "0"},
    "nvml": {"driver": "nvml"},
    "nvidia_smi": {},
    "slow_amd_smi": {"driver": None, "DEVPOD_GPUS": "1"},
}


def cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process's threads, and of the children that it has waited for."""
    own = sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return own / 1e9 + (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def start(stack: ExitStack, options: dict[str, str]) -> list[int]:
    pod = LocalPod(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pod"))))
    stack.callback(pod.stop)
    replace_file(pod.root / "bin" / "amd-smi", SLOW_TOOL, 0o755)
    pod.end_lease_in(8 * 3600)
    for _ in range(4):
        pod.open_terminal()
    watched = WatchedPod(pod, DEVPOD_PROBE_SECONDS="5", **options)
    shutil.rmtree(pod.cgroup)
    pod.cgroup.symlink_to("/sys/fs/cgroup")
    (pod.folder / "network-counters").symlink_to("/proc/net/dev")
    watched.after(1)
    init = watched.init.pid
    return [init, *(p.pid for p in all_processes() if (p.parent, p.name) == (init, GPU_READER))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=300)
    seconds = parser.parse_args().seconds
    with ExitStack() as stack:
        top = stack.enter_context(subprocess.Popen(["top", "-b", "-d", "5"], stdout=subprocess.DEVNULL))
        stack.callback(top.kill)
        processes = {"top": [top.pid]} | {case: start(stack, options) for case, options in CASES.items()}
        before = {case: sum(map(cpu_seconds, pids)) for case, pids in processes.items()}
        time.sleep(seconds)
        spent = {case: sum(map(cpu_seconds, pids)) - before[case] for case, pids in processes.items()}
    for case, used in spent.items():
        percent, ratio = round(100 * used / seconds, 3), round(used / spent["top"], 2)
        print(json.dumps({"case": case, "percent_of_a_core": percent, "ratio_to_top": ratio}))


if __name__ == "__main__":
    main()
