"""Jobs of a `LocalPod` that build an environment, with this checkout's uv."""

import gzip
import hashlib
import json
import subprocess
import zipfile

from uv import find_uv_bin

from tests.agent.storage.tars import tar_of


def uv(*arguments, cwd=None):
    subprocess.run(
        [find_uv_bin(), "--quiet", "--no-config", "--no-cache", *arguments], cwd=cwd, check=True, env={}
    )


def serve_uv(pod):
    (archives := pod.folder / "payload-supplies").mkdir()
    with zipfile.ZipFile(archives / "uv.zip", "w") as wheel:
        wheel.writestr("uv-0.data/scripts/uv", f'#!/bin/sh\nexec {find_uv_bin()} "$@"\n')
    pod.serve("sidecar")


def run_in_project(pod, script, files, **recipe):
    """Run a script in a snapshot of these files. With no recipe, it has no environment."""
    archive = gzip.compress(tar_of(*files.items()))
    digest = hashlib.sha256(archive).hexdigest()
    (pod.home / f"{digest}.tar.gz").write_bytes(archive)
    variables = {"DEVPOD_SNAPSHOTS": str(pod.home), "DEVPOD_SNAPSHOT": digest}
    variables["DEVPOD_OUTPUT_DIR"] = str(pod.folder / "out")
    if recipe:
        usual = {"key": "k", "store": str(pod.folder / "store"), "snapshot": digest}
        variables["DEVPOD_PYTHON_ENV"] = json.dumps(usual | recipe)
    return pod.job("sh", "-ec", script, env=variables)
