"""Real pods as local processes, one after another on one home: the init, Jupyter with our extension, and kernels."""

import json
import sys
import uuid
from pathlib import Path

import httpx
from websockets.sync.client import connect

from sandbox.host.conda import ensure_prefix
from sandbox.layout import own_cache
from sandbox.ports import LOOPBACK, is_listening
from tests.support import wait_until

CELLS = Path(__file__).with_name("cells")
LIBRARIES = ("pytorch-cpu=2", "nomkl", "ipykernel", "pandas", "scikit-learn", "transformers")


def kernel_python():
    """A Python with ipykernel and the libraries that the tests use."""
    return str(ensure_prefix(own_cache(), "notebooks", ("python=3.12", *LIBRARIES)) / "bin/python")


def new_notebook(*ids):
    empty = {"cell_type": "code", "metadata": {}, "source": "", "outputs": [], "execution_count": None}
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    return {
        "cells": [empty | {"id": each} for each in ids],
        "metadata": metadata,
        "nbformat": 4,
        "nbformat_minor": 5,
    }


class Pod:
    def __init__(self, local, python):
        self.local, self.home = local, local.home
        self.store = self.home / ".local/share/devpod-variables"
        local.hasten("variables/kernel.py", REST_SECONDS=0)
        local.hasten("init/notebook_variables.py", EARLY_SECONDS=0.1, REST_FOR_EACH_SECOND=0)
        (spec := self.home / ".local/share/jupyter/kernels/python3").mkdir(parents=True)
        argv = [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        (spec / "kernel.json").write_text(
            json.dumps({"argv": argv, "display_name": "P", "language": "python"})
        )
        self._address = f"{LOOPBACK}:{local.jupyter_port}"

    def start(self, **variables):
        port = self.local.jupyter_port
        options = (f"--ip={LOOPBACK}", f"--port={port}", "--IdentityProvider.token=t")
        env = {
            "DEVPOD_VARIABLES_BYTES": str(2**30),
            "JUPYTER_IMAGE": "lab:1",
            "DEVPOD_GRACE": "120",
            "JUPYTER_PREFER_ENV_PATH": "0",  # or the checkout's python3 would hide the home's
        } | variables
        self.local.termination_log.write_text("")
        self.init = self.local.launch(sys.executable, "-m", "jupyter_server", *options, env=env)
        wait_until(lambda: is_listening(port), what="Jupyter", timeout=120)
        return self

    def stop(self):
        """Stop it as the kubelet does, and return its termination message."""
        self.init.terminate()
        return self.ended()

    def ended(self):
        assert self.init.wait(150) == 0
        return self.local.termination_log.read_text()

    def request(self, method, path, /, **body):
        url, headers = f"http://{self._address}/api/{path}", {"Authorization": "token t"}
        return httpx.request(
            method, url, headers=headers, json=body, timeout=120, trust_env=False
        ).raise_for_status()

    def open(self, name="a.ipynb", kernel="python3"):
        if not (self.home / name).exists():
            (self.home / name).write_text(json.dumps(new_notebook(uuid.uuid4().hex)))
        options = {"path": name, "name": Path(name).name, "type": "notebook", "kernel": {"name": kernel}}
        return Notebook(self, self.request("POST", "sessions", **options).json())

    def channels(self, kernel):
        url = f"ws://{self._address}/api/kernels/{kernel}/channels"
        return connect(url, additional_headers={"Authorization": "token t"}, open_timeout=120, proxy=None)

    def saves(self):
        return sorted(self.store.glob("*/[0-9]*"))


def _request(code, kind="execute_request", **options):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": "test", "version": "5.3"}
    content = {"code": code, "silent": False, **options}
    return {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell", "content": content}


class Notebook:
    def __init__(self, pod, session):
        self._pod, self.session, self.kernel = pod, session["id"], session["kernel"]["id"]
        self.note = ""

    def run(self, code, until="idle", **options):
        """What a cell prints. With `until="started"`, it returns at the first output and leaves the cell running."""
        message = _request(code, **options)
        header = message["header"]
        printed = ""
        with self._pod.channels(self.kernel) as channels:
            channels.send(json.dumps(message))
            while not (until == "started" and printed):
                reply = json.loads(channels.recv(timeout=280))
                content, is_ours = reply["content"], reply["parent_header"].get("msg_id") == header["msg_id"]
                if is_ours:
                    assert reply["msg_type"] != "error", "\n".join([self.note, *content["traceback"]])
                    printed += content["text"] if content.get("name") == "stdout" else ""
                    self.note += content["data"]["text/plain"] if reply["msg_type"] == "display_data" else ""
                if content.get("execution_state") == until and (is_ours or until != "idle"):
                    break
        return printed.strip()

    def queue(self, code):
        with self._pod.channels(self.kernel) as channels:
            channels.send(json.dumps(_request(code)))

    def restart(self):
        self._pod.request("POST", f"kernels/{self.kernel}/restart")
