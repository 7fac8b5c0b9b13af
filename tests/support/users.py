"""A signed-in user, with the API, devpodctl and OpenSSH at hand."""

import os
import subprocess
from contextlib import suppress
from functools import cached_property

import httpx

from sandbox.accounts import log_in
from tests.support import wait_until

_UNINHERITED = ("DEVPOD_", "JUPYTERHUB_", "SSH_", "XDG_")


class User:
    def __init__(self, sandbox, login, folder):
        self.home = folder / "home"
        self.home.mkdir()
        signed_in = log_in(sandbox.embedded.access, login, folder / "config")
        self.name, self.token, self.key = signed_in.name, signed_in.token, signed_in.key
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_UNINHERITED) and not name.lower().endswith("_proxy")
        }
        self.env = {**inherited, **signed_in.env, "HOME": str(self.home)}
        self.api = httpx.Client(
            base_url=f"{sandbox.url}/hub/api/devpod/v1/",
            headers={"Authorization": f"token {self.token}"},
            timeout=60,
            trust_env=False,
        )

    def ctl(self, *arguments, input=None, check=True, timeout=180):
        return self.run("devpodctl", *arguments, input=input, check=check, timeout=timeout)

    def ssh(self, command, *ssh_options, input=None, check=True, host="devpod", timeout=180):
        """Pass None as the command for a login shell."""
        ssh = ("ssh", "-F", self.ssh_config, "-o", "BatchMode=yes", *ssh_options, host)
        return self.run(
            *ssh, *([] if command is None else [command]), input=input, check=check, timeout=timeout
        )

    def run(self, *command, input=None, check=True, timeout=180):
        """Run a program on the user's laptop. The output is text, unless the input is bytes."""
        result = subprocess.run(
            command,
            input="" if input is None else input,
            text=not isinstance(input, bytes),
            capture_output=True,
            env=self.env,
            timeout=timeout,
        )
        if check and result.returncode:
            raise AssertionError(
                f"{command} exited with {result.returncode}:\n{result.stdout}\n{result.stderr}"
            )
        return result

    @cached_property
    def ssh_config(self):
        path = self.home.parent / "ssh_config"
        path.write_text(self.ctl("ssh-config", "--print").stdout)
        return path

    def pod(self, name="default"):
        return _json(self.api.get(f"pods/{name}"))

    def up(self, gpu="cpu", name="default", **body):
        _json(self.api.post("pods", json={"gpu": gpu, "name": name, **body}))
        with suppress(AssertionError):  # the one below shows where it is stuck
            wait_until(lambda: self.pod(name)["state"] not in ("queued", "starting"), 240)
        pod = self.pod(name)
        assert pod["state"] == "running", f"The pod did not start: {pod}"
        return pod

    def down(self, name="default"):
        _json(self.api.delete(f"pods/{name}"))
        wait_until(lambda: self.pod(name)["state"] in ("stopped", "failed"), 120, f"pod {name} to stop")

    def clean_up(self):
        """Stop the user's pods and jobs, and wait until their GPUs are free."""
        with suppress(_LockedOut):
            for job in self._unfinished("jobs"):
                self.api.post(f"jobs/{job['id']}/cancel")
            for pod in self._unfinished("pods"):
                self.api.delete(f"pods/{pod['name']}")
            wait_until(lambda: not self._unfinished("jobs") + self._unfinished("pods"), 120, "the clean-up")

    def _unfinished(self, kind):
        response = self.api.get(kind)
        if response.status_code in (302, 401, 403, 404):
            raise _LockedOut
        return [item for item in _json(response) if item["state"] in ("queued", "starting", "running")]


class _LockedOut(Exception):
    """A test revoked the token, deleted the user or moved the hub."""


def _json(response):
    request = response.request
    assert response.is_success, f"{request.method} {request.url.path}: {response.status_code} {response.text}"
    return response.json()
