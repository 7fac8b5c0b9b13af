"""Choosing a job's Python environment: the one that is active in a pod, or the project's list of packages."""

import hashlib
import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import DevPodError
from ..text import decode, say

NONE = "none"

_PODS_OWN_PATH = Path("/opt/devpod/run/path")
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S+)")
_LOCAL = re.compile(r"file:|(^|[\s=@])\.|/|\.(whl|zip|gz)\b|^(-e|--editable|-f|--find-links)[\s=]+\w")
_LOCAL_SOURCE = re.compile(
    r'(?m)file:|[{,]\s*(path|workspace)\s*=|^\[+tool\.uv\.sources\.|^source = { (editable|directory) = "(?!\.")'
)
# The command then has an environment of its own choosing, and would not use a built one.
_MANAGES_ITS_OWN = re.compile(
    r"\buv (sync|run -(?!m\b|-(\s|frozen|locked|no-sync|module)))|\b(conda|mamba|micromamba) (run|activate)\b|"
    r"\bpixi run\b|/bin/activate\b|(^|[;&]\s*)/(?!usr/bin/)\S+/bin/(python[\d.]*|torchrun)(\s|$)"
)
# What `conda list --export` writes, and `pip freeze` in a conda environment. No installer in a pod can follow either.
_FROM_CONDA = re.compile(r"@EXPLICIT|[\w.-]+=\w[^=\s]*=\S+|[\w.-]+ @ file:///\S+[/_]\d{10,}/work\S*")


def choose(
    choice: str | None,
    project: Path | None,
    command: str | Sequence[str],
    left_in: Sequence[str] | None = None,
) -> dict[str, str] | None:
    """A request's `python_env`. `project` is its code's folder, if that is here, and `left_in` its snapshot."""
    in_pod = "DEVPOD_POD" in os.environ
    if choice is None and in_pod:
        return {"folder": folder} if (folder := activated()) else None
    if choice is None:
        if not project or _MANAGES_ITS_OWN.search(command if isinstance(command, str) else " ".join(command)):
            return None
        return _listing(project, file) if (file := _usual_file(project, left_in or ())) else None
    if choice.lower() == NONE:
        return {}
    if in_pod and os.path.isdir(choice):
        return {"folder": os.path.abspath(choice)}
    if choice.startswith("/") and not (project and Path(choice).is_relative_to(project)):
        return {"folder": choice}
    if not project:
        return {"file": choice}
    file = Path(os.path.relpath(project / choice, project)).as_posix()
    if not (project / file).is_file() or (left_in is not None and file not in left_in):
        raise DevPodError(
            f"{choice} is not one of the job's files. python_env takes a uv.lock, a pyproject.toml or a "
            "requirements file, the whole path of an environment on your disks, or none.",
            "bad_usage",
            "python_env",
        )
    return _listing(project, file)


def activated() -> str | None:
    """The environment that comes first on PATH, unless every job on this image starts in it anyway."""
    named = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    by_programs = {os.path.join(folder, "bin"): folder for folder in named}
    active = next((each for each in os.environ.get("PATH", "").split(":") if each in by_programs), None)
    with suppress(OSError):
        if active in _PODS_OWN_PATH.read_text().strip().split(":"):
            return None
    return by_programs[active] if active else None


def _usual_file(project: Path, files: Sequence[str]) -> str | None:
    pyproject = "\n".join(_lines(project / "pyproject.toml")) if "pyproject.toml" in files else ""
    table = re.search(r"(?ms)^\[project\](.*?)(^\[[a-z\[]|\Z)", pyproject)
    lists_some = table and re.search(r"(?m)^dependencies\s*=\s*\[\s*[^\]\s]", table[1])
    is_dynamic = table and re.search(r"""["']dependencies["']""", table[1])
    # uv leaves a lock file wherever it runs, also beside a pyproject.toml that only sets up tools.
    if "uv.lock" in files and (lists_some or is_dynamic or "[tool.uv.workspace]" in pyproject):
        return "uv.lock"
    if lists_some:
        return "pyproject.toml"
    if "requirements.txt" in files and (lines := _lines(project / "requirements.txt")):
        if not any(map(_FROM_CONDA.fullmatch, lines)):
            return "requirements.txt"
        say(
            "Note: requirements.txt was written from a conda environment, so the job has the image's packages "
            "alone. To get others, list them as name or name==version."
        )
        return None
    if "[tool.poetry.dependencies]" in pyproject or is_dynamic:
        say(
            "Note: pyproject.toml lists no packages under [project]. To install them: --setup 'pip install -e .'"
        )
        return None
    return (
        "pyproject.toml"
        if table and ((project / "src").is_dir() or "[project.scripts]" in pyproject)
        else None
    )


def _listing(project: Path, file: str) -> dict[str, str]:
    """The file, with a digest of all that lists packages. It has none if some are built from the project's code."""
    folder, name = posixpath.split(file)
    if name in ("uv.lock", "pyproject.toml"):
        files = [posixpath.join(folder, each) for each in (name, "pyproject.toml")]
        is_local = any(_LOCAL_SOURCE.search(_text(project / each)) for each in files)
    else:
        files, is_local = [file], False
        for each in files:  # it grows
            for line in _lines(project / each):
                if not (included := _INCLUDE.match(line)):
                    is_local |= bool(_LOCAL.search(re.sub(r"\S*\b(https?|ssh)://\S+", "", line)))
                elif (
                    other := posixpath.normpath(posixpath.join(posixpath.dirname(each), included[1]))
                ) not in files:
                    files.append(other)
    if is_local:
        return {"file": file}
    texts = [_text(project / each) for each in (*files, "uv.toml")]
    return {"file": file, "digest": hashlib.sha256("\0".join(texts).encode()).hexdigest()}


def _text(file: Path) -> str:
    """Nothing for a file that cannot be read: uv will name the cause."""
    try:
        return decode(file.read_bytes(), errors="replace")
    except OSError:
        return ""


def _lines(file: Path) -> list[str]:
    return [stated for line in _text(file).split("\n") if (stated := re.sub(r"(^|\s)#.*", "", line).strip())]
