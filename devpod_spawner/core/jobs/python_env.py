"""What decides a job's Python environment, so that jobs with the same share one."""

import re
from pathlib import PurePosixPath

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import PythonEnv, SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.command import parameters_of
from devpod_spawner.core.jobs.command_text import PLACEHOLDER

ENVIRONMENT_FAILED = "environment_failed"

_INSTALL = re.compile(r"(?:(?:python3? -m |uv )?pip3?) install (.+)")
_FROM_AN_INDEX = re.compile(
    r"-[Uqv]+|--(upgrade|quiet|pre|no-(deps|build-isolation|cache-dir)|(extra-)?index-url(=\S+)?)|-i|"
    r"(git\+)?https?://\S+|\w[\w.-]*(\[[\w,-]+\])?([<>=!~]=?[\w.*+,<>=!~]+)?(?<!\.whl)(?<!\.gz)(?<!\.zip)"
)
_FOR_BUILDS = re.compile(r"(PIP|UV|CMAKE)_\w+|(C|CPP|CXX|LD)FLAGS|CC|CXX|\w*(CUDA|ROCM)_(ARCH\w*|HOME)")
_POD_FOLDERS = ("/tmp", "/dev/shm")


def check_python_env(request: SubmitJob) -> None:
    wanted = request.python_env or PythonEnv()
    if wanted.folder and any(PurePosixPath(wanted.folder).is_relative_to(each) for each in _POD_FOLDERS):
        raise Refusal(
            "bad_request",
            f"The environment {wanted.folder} is in one pod alone, so a job cannot see it. Make it in your "
            "workspace, or run without it (--python-env none).",
            "python_env",
        )
    if wanted.file and not (request.snapshot or request.workdir):
        message = f"{wanted.file} is looked for in the job's snapshot or workdir, and it has neither."
        raise Refusal("bad_request", message, "python_env")
    if wanted.file or request.setup:
        _check_is_one_for_all_trials(request)


def _check_is_one_for_all_trials(request: SubmitJob) -> None:
    parameters = parameters_of(request)
    texts = {"setup": request.setup or ""}
    texts |= {f"env.{name}": value for name, value in _variables_for_the_build(request).items()}
    for field, text in texts.items():
        if used := parameters.intersection(PLACEHOLDER.findall(text)):
            raise Refusal(
                "bad_request",
                f"A sweep's trials share one environment, so its build cannot depend on {min(used)}. "
                "Install what differs in the command, or send a job for each value.",
                field,
            )


def needs_code(request: SubmitJob) -> bool:
    """Whether the build may read any of the project's files, and not only those that list its packages."""
    wanted = request.python_env or PythonEnv()
    return bool(wanted.file and not (wanted.digest and request.snapshot)) or _reads_files(request.setup or "")


def build_key(request: SubmitJob, image: str, job_id: str) -> str | None:
    """The same for jobs that can share an environment, or None if nothing is built."""
    wanted = request.python_env or PythonEnv()
    if not (wanted.file or request.setup):
        return None
    # Nothing tells whether a folder on a disk has changed.
    code = (request.snapshot.digest if request.snapshot else job_id) if needs_code(request) else None
    parts = (wanted.folder, wanted.file, wanted.digest, request.setup, code)
    variables = (
        f"{name}={value}" + job_id * ("{{" in value)  # a placeholder has another value in each job
        for name, value in sorted(_variables_for_the_build(request).items())
    )
    return names.digest(image, *(part or "" for part in parts), *variables)


def _variables_for_the_build(request: SubmitJob) -> dict[str, str]:
    """Those that installers and compilers read, or that the setup names. Others, such as a seed, change freely."""
    named = set(re.findall(r"\w+", request.setup or ""))
    return {
        name: value for name, value in request.env.items() if name in named or _FOR_BUILDS.fullmatch(name)
    }


def _reads_files(setup: str) -> bool:
    """False only for commands that plainly install packages from an index."""
    for step in filter(str.strip, re.split(r"&&|[;\n]", setup)):
        install = _INSTALL.fullmatch(" ".join(step.split()))
        if not (install and all(_FROM_AN_INDEX.fullmatch(word.strip("'\"")) for word in install[1].split())):
            return True
    return False
