"""Reading a running job's log through each interface, beside `kubectl exec` with cat of the same file."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from bench.figures import Figure, interleaved, seconds_of, worst_ratio
from bench.setting import Setting
from devpod_spawner.core import names
from sandbox.errors import SandboxError
from tests.support import wait_until
from tests.support.own_hub import OwnHub, own_hub
from tests.support.users import User

_PEER = "kubectl"
_SIZES = {"1 MiB": 2**20, "64 MiB": 2**26}
_WRITER = "yes 'step 1000, loss 0.1234, 1234 tokens a second' | head -c {}; printf END; sleep 600"
_CLIENT = """
import sys
from devpod_spawner import Client
sys.stdout.buffer.writelines(Client().stream_logs({!r}, follow=False))
"""


def measure(setting: Setting) -> Iterator[Figure]:
    with own_hub(setting.sandbox) as hub:
        hub.start("")
        user = hub.user()
        taken = {name: _read(hub, user, size, setting.rounds(3)) for name, size in _SIZES.items()}
    yield worst_ratio("logs_ratio", taken, _PEER)


def _read(hub: OwnHub, user: User, size: int, rounds: int) -> dict[str, list[float]]:
    job = user.api.post("jobs", json={"command": ["sh", "-c", _WRITER.format(size)]}).json()["id"]
    wait_until(lambda: user.api.get(f"jobs/{job}/logs", params={"tail": 3}).text.endswith("END"), 240)
    pod = hub.kubectl("get", "pods", f"--selector={names.JOB}={job}", "--output=name").strip()
    file = f"/outputs/{job}/logs/attempt-1/rank-0.log"
    commands = {
        "devpodctl": ["devpodctl", "logs", "--no-follow", job],
        "Client": [sys.executable, "-c", _CLIENT.format(job)],
        _PEER: ["kubectl", f"--namespace={hub.namespace}", "exec", pod, "--", "cat", file],
    }
    readers = {side: partial(_printed, user, command) for side, command in commands.items()}
    readers["API"] = partial(_answered, user, job)

    def read_all(side: str) -> None:
        if (length := readers[side]()) < size:
            raise SandboxError(f"{side} gave only {length:,} of the log's {size:,} bytes.")

    sides = {side: partial(seconds_of, partial(read_all, side)) for side in readers}
    taken = interleaved(sides, rounds, warm_up=0)
    user.api.post(f"jobs/{job}/cancel")
    return taken


def _printed(user: User, command: Sequence[str]) -> int:
    return len(subprocess.run(command, env=user.env, capture_output=True, check=True).stdout)


def _answered(user: User, job: str) -> int:
    return len(user.api.get(f"jobs/{job}/logs").content)
