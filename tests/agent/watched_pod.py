"""A local pod with its init and sidecar running, read as the hub reads it."""

import contextlib
import os
import select
import subprocess
from pathlib import Path

from devpod_spawner.agent.common.files import replace_file
from tests.agent.local_pod import NVML_NAME
from tests.support import wait_until
from tests.support.gpu_load import DRIVER


def build_nvml(folder):
    source = Path(__file__).with_name("nvml.c")
    options = ("-shared", "-fPIC", "-nostdlib", "-fno-builtin")
    subprocess.run(["gcc", *options, "-o", folder / NVML_NAME, source], check=True)


def shown(keyboard):
    """What has arrived on a terminal since the last call."""
    return os.read(keyboard, 65536).decode() if select.select([keyboard], [], [], 0)[0] else ""


class WatchedPod:
    def __init__(self, pod, *, driver="nvidia-smi", server=("sleep", "600"), **variables):
        self.pod = pod
        pod.install()
        (pod.root / "ready").touch()
        pod.environment |= {
            "DEVPOD_GPUS": "2",
            "DEVPOD_PROBE_SECONDS": "0.1",
            "SIMULATED_GPUS": "gpu0,gpu1",
            "SIMULATED_LOAD": str(pod.folder / "load"),
            **variables,
        }
        if driver == "nvml":
            build_nvml(pod.folder)
            pod.environment["LD_LIBRARY_PATH"] = str(pod.folder)
        elif driver:
            pod.environment["PATH"] = f"{DRIVER}:{pod.environment['PATH']}"
        self.set_cpu_seconds(0)
        self.init = pod.launch(*server)
        pod.serve("sidecar")
        self.hub = pod.http("activity")
        self.when(lambda sample: True)

    def set_load(self, *words):
        subprocess.run([DRIVER / "gpu-load", *map(str, words)], env=self.pod.environment, check=True)

    def set_cpu_seconds(self, seconds):
        """For whichever cgroup version this machine has."""
        replace_file(self.pod.cgroup / "cpu.stat", f"usage_usec {seconds * 1e6:.0f}\n")
        replace_file(self.pod.cgroup / "cpuacct" / "cpuacct.usage", f"{seconds * 1e9:.0f}\n")

    def when(self, condition):
        """The first sample that meets the condition."""
        seen = []

        def meets():
            with contextlib.suppress(ValueError):
                seen[:] = [self.hub.get("activity").json()]
                return condition(seen[0])

        try:
            wait_until(meets, 30)
        except AssertionError:
            raise AssertionError(f"The last sample was {seen}") from None
        return seen[0]

    def after(self, seconds):
        """A sample once the probe has watched for that much longer."""
        start = self.when(lambda sample: not sample["blind"])["uptime"]
        return self.when(lambda sample: sample["uptime"] >= start + seconds)
