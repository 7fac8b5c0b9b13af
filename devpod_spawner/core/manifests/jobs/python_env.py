"""Telling a job's wrapper of its Python environment. agent/job/python_env/recipe.py reads it."""

import json

from devpod_spawner.core.api.requests import PythonEnv, SubmitJob
from devpod_spawner.core.jobs.python_env import build_key, check_python_env, needs_code
from devpod_spawner.core.manifests.parts import set_env
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj


def environments_disk(workload: Workload) -> str:
    """Where the disk for built environments is mounted. On a cache that others write to, they could plant code."""
    cache = workload.writable_disk("cache")
    return cache.path if cache and not cache.is_shared else workload.settings.home


def add_python_env(main: Obj, workload: Workload, request: SubmitJob, job_id: str) -> None:
    check_python_env(request)
    wanted, recipe = request.python_env or PythonEnv(), {}
    if key := build_key(request, workload.image, job_id):
        disk = environments_disk(workload)
        recipe = {
            "file": wanted.file,
            "setup": request.setup,
            "key": key,
            "store": f"{disk}{'/.cache' * (disk == workload.settings.home)}/devpod-environments",
            "snapshot": request.snapshot.digest if request.snapshot else None,
            "workdir": None if request.snapshot else request.workdir or main["workingDir"],
            "needs_code": needs_code(request),
        }
    if key or wanted.folder:
        set_env(main, {"DEVPOD_PYTHON_ENV": json.dumps(recipe | {"folder": wanted.folder})})
