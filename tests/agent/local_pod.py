"""The agent's real programs as local processes, with a folder in place of the pod's file system."""

import base64
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import time
import tty
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import all_processes, send_signal
from devpod_spawner.agent.init.lifeline import FINISHED
from images.sshd.fill_payload import add_agent
from tests.support import wait_until
from tests.support.free_ports import free_ports

PAYLOAD_SOURCE = Path(__file__).parents[2] / "images" / "sshd" / "payload"
POD_UID = "pod-uid-1"
NVML_NAME = "libsimulated-ml.so.1"  # so that a machine's real GPUs stay out of it
CUDA_NAME = "libsimulated-cuda.so.1"


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def sign(key, **changes):
    claims = {"v": 1, "pod": POD_UID, "exp": int(time.time()) + 60, "keys": []} | changes
    body = encode(json.dumps(claims).encode())
    return f"{body}.{encode(key.sign(body.encode()))}"


def public_text(key):
    return base64.b64encode(key.public_key().public_bytes_raw()).decode()


class LocalPod:
    def __init__(self, folder, address=None, agent_port=None):
        """Pods that talk to one another have addresses of their own on loopback, and one port number."""
        self.folder = folder
        self.root = folder / "opt"
        self.home = folder / "home"
        self.secret = folder / "etc" / "ssh"
        self.termination_log = folder / "termination-log"
        self.terminals = folder / "pts"
        self.cgroup = folder / "cgroup"
        self.plain_port, self.agent_port, self.jupyter_port = free_ports(3)
        self.address, self.agent_port = address, agent_port or self.agent_port
        self.url = f"http://{address or '127.0.0.1'}:{self.agent_port}/"
        self.hub_key = Ed25519PrivateKey.generate()
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(self.home),
            "JUPYTERHUB_SERVICE_URL": f"http://0.0.0.0:{self.jupyter_port}/user/ada/",
        }
        self._processes, self._descriptors = [], []
        for made in (self.root, self.home, self.secret, self.terminals):
            made.mkdir(parents=True)
        (self.secret / "host_key").write_text("the host key")
        self._build_payload()

    def _build_payload(self):
        payload = self.folder / "payload"
        shutil.copytree(PAYLOAD_SOURCE, payload, ignore=shutil.ignore_patterns("__pycache__"))
        add_agent(payload)
        moves = {
            "/opt/devpod": self.root,
            "/usr/share/devpod": payload,
            "/etc/devpod": self.folder / "etc",
            "/tmp/devpod": self.folder / "tmp",
            'Path("/tmp")': f'Path("{self.folder / "temporary"}")',
            "/dev/termination-log": self.termination_log,
            "/proc/net/dev": self.folder / "network-counters",
            "/dev/pts": self.terminals,
            'Path("/sys/fs/cgroup")': f'Path("{self.cgroup}")',
            "libnvidia-ml.so.1": NVML_NAME,
            "libcuda.so.1": CUDA_NAME,
            "/usr/local/nvidia": self.folder / "nvidia",
            "PORT = 2222": f"PORT = {self.plain_port}",
            "PORT = 2223": f"PORT = {self.agent_port}",
        }
        if self.address:
            moves |= {"socket.has_dualstack_ipv6()": False, '(("", port)': f'(("{self.address}", port)'}
        for file in filter(Path.is_file, payload.rglob("*")):
            text = file.read_text()
            for old, new in moves.items():
                text = text.replace(old, str(new))
            file.write_text(text)

    def open_terminal(self):
        """Returns the keyboard's and the program's ends of a terminal that the pod takes for its own."""
        keyboard, program = pty.openpty()
        self._descriptors += [keyboard, program]
        tty.setraw(program)
        (self.terminals / str(program)).symlink_to(os.ttyname(program))
        return keyboard, program

    def hasten(self, module, **seconds):
        """Shorten some of the agent's waits, in the payload and in any installed copy."""
        files = list(self.folder.glob(f"*/agent/devpod_spawner/agent/{module}"))
        assert files, module
        for file in files:
            text = file.read_text()
            for name, value in seconds.items():
                text, count = re.subn(rf"^{name} = .*", f"{name} = {value}", text, flags=re.MULTILINE)
                assert count == 1, name
            file.write_text(text)

    def end_lease_in(self, seconds):
        end = datetime.now(UTC) + timedelta(seconds=seconds)
        replace_file(self.folder / "etc" / "info" / "expires_at", end.isoformat().replace("+00:00", "Z"))

    def start(self, *command, env=(), **options):
        process = subprocess.Popen(
            command, env=self.environment | dict(env), cwd=self.home, start_new_session=True, **options
        )
        self._processes.append(process)
        return process

    def install(self):
        shutil.copytree(self.folder / "payload", self.root, dirs_exist_ok=True)

    def agent(self, command, env=(), **options):
        variables = {"DEVPOD_POD_UID": POD_UID, "DEVPOD_TICKET_KEY": public_text(self.hub_key), **dict(env)}
        return self.start(
            sys.executable, self.folder / "payload" / "agent", command, env=variables, **options
        )

    def serve(self, command, **options):
        """Start the sidecar or the files server, and wait until it listens."""
        log = self.folder / f"{command}.log"
        with log.open("w") as stderr:
            process = self.agent(command, stderr=stderr, **options)
        wait_until(lambda: process.poll() is not None or "devpod: ready" in log.read_text())
        assert process.poll() is None, log.read_text()
        return process

    def http(self, use, **claims):
        headers = {"X-Devpod-Ticket": sign(self.hub_key, use=use, **claims)} if use else {}
        return httpx.Client(base_url=f"{self.url}prefix/-/", headers=headers, timeout=30, trust_env=False)

    def report(self):
        return json.loads(self.termination_log.read_text())

    def launch(self, *command, **options):
        # A pod that has ended itself runs nothing more, so this launch stands for a new pod's.
        lifeline = self.root / "lifeline"
        if lifeline.exists() and lifeline.read_bytes() == FINISHED:
            lifeline.unlink()
        return self.start(self.root / "libexec" / "launch", *command, **options)

    def start_job(self, *command, **options):
        # A job's container runs only once in its pod.
        shutil.rmtree(self.root / "run", ignore_errors=True)
        return self.start(self.root / "libexec" / "job", *command, **options)

    def job(self, *command, **options):
        return finish(self.start_job(*command, **PIPES, **options))

    def shell(self, *arguments, input="", env=()):
        """As sshd starts it, with next to nothing in the environment."""
        return subprocess.run(
            [self.root / "libexec" / "shell", *arguments],
            env={"SSH_CLIENT": "192.0.2.1 1 2222", **dict(env)},
            input=input,
            capture_output=True,
            text=True,
            timeout=30,
        )

    def stop(self):
        for process in self._processes:
            if process.poll() is None:
                family = {process.pid}
                everyone = list(all_processes())
                while more := {other.pid for other in everyone if other.parent in family} - family:
                    family |= more
                for pid in sorted(family):
                    send_signal(pid, 9)
                process.wait()
        for descriptor in self._descriptors:
            os.close(descriptor)


PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def finish(process):
    stdout, stderr = process.communicate(timeout=30)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def is_running(pid):
    return os.path.exists(f"/proc/{pid}")
