"""A dev pod, and a hub that runs each kernel's job in a second pod with the same home."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

from tests.support import wait_until
from tests.support.notebooks import Notebook

NAME = "devpod-h100-1"
KEEPS_VARIABLES = {"DEVPOD_VARIABLES_BYTES": str(2**30), "JUPYTER_IMAGE": "lab:1", "DEVPOD_GRACE": "120"}


class Job:
    def __init__(self, number, request):
        self.request, self.process = request, None
        self.fields = {"id": f"j{number}", "state": "queued", "message": None, "last_lines": []}

    def describe(self):
        if self.process and self.process.poll() is not None and self.fields["state"] == "running":
            self.fields["state"] = "failed" if self.process.returncode else "succeeded"
        return self.fields

    def stop(self, reason, message):
        self.fields |= {"reason": reason, "message": message}
        self.process.terminate()

    def wait(self):
        return self.process.wait(120)


class Hub(ThreadingHTTPServer):
    def __init__(self, dev_pod, job_pod):
        super().__init__(("127.0.0.1", 0), Handler)
        self.dev_pod, self.job_pod, self.jobs = dev_pod, job_pod, []
        self.is_full = self.is_down = False
        self.refusal, self.variables = None, KEEPS_VARIABLES
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, path, body):
        if self.is_down:
            return 503, {}
        match path:
            case ["pods", "default", "interactive"] if self.refusal:
                return 403, {"reason": "quota", "message": self.refusal}
            case ["pods", "default", "interactive"]:
                self.jobs.append(job := Job(len(self.jobs), body))
            case ["jobs", id, *action]:
                job = self.jobs[int(id[1:])]
                job.fields |= {"state": "cancelled"} if action else {}
        # There is one GPU.
        is_taken = any(each.describe()["state"] == "running" for each in self.jobs)
        if job.fields["state"] == "queued" and not (self.is_full or is_taken):
            self._start(job)
        return 200, job.describe() | {"queue": {"position": 3, "estimated_start": "2100-01-01T00:00:00Z"}}

    def _start(self, job):
        request, roots = job.request, (str(self.dev_pod.root), str(self.job_pod.root))
        variables = self.variables | {
            "HOME": str(self.dev_pod.home),
            "DEVPOD_JOB_ID": job.fields["id"],
            "DEVPOD_INTERACTIVE": request["purpose"],
            "DEVPOD_WORKDIR": request["workdir"],
            "DEVPOD_ATTACHED_IP": "127.0.0.1",
            "DEVPOD_ATTACHED_SECRET": request["secret"],
        }
        job.process = self.job_pod.start_job(
            *(word.replace(*roots) for word in request["command"]), env=variables
        )
        job.fields["state"] = "running"


class Handler(BaseHTTPRequestHandler):
    lock = threading.Lock()

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        assert self.headers["Authorization"] == "token the-pods"
        with self.lock:
            path = self.path.removeprefix("/hub/api/devpod/v1/").split("/")
            status, answer = self.server.answer(path, body and json.loads(body))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Site:
    def __init__(self, new_pod, stack):
        self.pod, job_pod, self._stack = new_pod(), new_pod(), stack
        for pod in (self.pod, job_pod):
            pod.install()
            pod.hasten("gpu_kernels/loop.py", TICK_SECONDS=0.02)
            pod.hasten("gpu_kernels/hub_job.py", QUICK_SECONDS=0.05)
            pod.hasten("jupyter/gpu_kernel_specs.py", LOOK_SECONDS=0.1)
        self.hub = Hub(self.pod, job_pod)
        stack.callback(self.hub.server_close)
        stack.callback(self.hub.shutdown)
        self.jobs = self.hub.jobs

    def variables(self, release_after=None):
        offer = {
            "release_after": release_after,
            "kernels": [{"name": NAME, "gpu": "h100:1", "title": "1 × H100"}],
        }
        return self.hub.variables | {
            "DEVPOD_KERNELS": json.dumps(offer),
            "JUPYTERHUB_API_URL": f"http://127.0.0.1:{self.hub.server_port}/hub/api",
            "JUPYTERHUB_API_TOKEN": "the-pods",
        }

    def open(self, release_after=None, **editors_variables):
        """Start the pod, and in it the kernel of a.ipynb, as an editor over SSH finds and starts it."""
        self.launch(release_after)
        return self.start_kernel(NAME, **editors_variables)

    def launch(self, release_after=None):
        self.pod.launch("sleep", "600", env=self.variables(release_after))
        wait_until(self.spec(NAME).exists)

    def spec(self, name):
        return self.pod.root / "run/gpu-kernels/kernels" / name / "kernel.json"

    def start_kernel(self, name, **editors_variables):
        dump = f"{sys.executable} -c 'import os, json; print(json.dumps(dict(os.environ)))'"
        environment = json.loads(self.pod.shell("-c", dump).stdout)
        specs = KernelSpecManager(kernel_dirs=[f"{environment['JUPYTER_PATH']}/kernels"])
        manager = KernelManager(kernel_name=name, kernel_spec_manager=specs, shutdown_wait_time=120)
        (file := self.pod.home / "a.ipynb").write_text('{"cells": []}')
        environment |= {"JPY_SESSION_NAME": str(file), **editors_variables}
        manager.start_kernel(env=environment, cwd=self.pod.home)
        self._stack.callback(lambda: manager.has_kernel and manager.shutdown_kernel(now=True))
        notebook = Notebook(manager)
        self._stack.callback(notebook.client.stop_channels)
        return notebook

    def status(self):
        files = list((self.pod.root / "run/gpu-kernels").glob("[!.]*.json"))
        return json.loads(files[0].read_bytes()) if files else {}

    def wait_for(self, state, saying=""):
        def matches():
            status = self.status()
            return status.get("state") == state and saying in (status["message"] or "")

        wait_until(matches, what=f"{state}: {saying}", timeout=120)

    def notices(self):
        return [json.loads(each.read_bytes())["message"] for each in self.pod.root.glob("run/notices/[!.]*")]
