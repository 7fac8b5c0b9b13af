"""Making a project that is a package usable from a job's own copy of its code, without installing it."""

import contextlib
import json
import re
from pathlib import Path

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.job.python_env.base import site_of
from devpod_spawner.agent.job.python_env.store import Built


def add_project(built: Built, code: Path, site: Path, programs: Path) -> None:
    """Put it in the job's own environment, unless the build has installed it, with whatever it compiled."""
    folders, pyproject = _editable_folders(built, code), _pyproject(code)
    has_src = (code / "src").is_dir() and not (code / "src" / "__init__.py").exists()
    is_package = (
        (code / "setup.py").exists()
        or re.search(r"(?m)^\[(build-system|project\.scripts)\]", pyproject)
        or (has_src and _table(pyproject, "project"))
    )
    if is_package and not _is_installed(built, code):
        folders += [code / "src", code] if has_src else [code]
        _write_metadata(_table(pyproject, "project"), site)
        _write_scripts(_table(pyproject, "project.scripts"), programs)
    (site / "devpod-1-project.pth").write_text("".join(f"{each}\n" for each in folders), encoding="utf-8")


def _pyproject(code: Path) -> str:
    with contextlib.suppress(OSError):
        return (code / "pyproject.toml").read_text(encoding="utf-8-sig", errors="replace")
    return ""


def _table(pyproject: str, name: str) -> str:
    # Python 3.10 has no reader for TOML.
    table = re.search(rf"(?ms)^\[{re.escape(name)}\](.*?)(^\[|\Z)", pyproject)
    return table[1] if table else ""


def _is_installed(built: Built, code: Path) -> bool:
    origins = (
        json.loads(each.read_bytes()) for each in site_of(built.venv).glob("*.dist-info/direct_url.json")
    )
    own = {each.resolve().as_uri() for each in (built.code, code)}
    return any(each["url"].rstrip("/") in own for each in origins)


def _editable_folders(built: Built, code: Path) -> list[Path]:
    """The job's own copies of what `pip install -e` pointed at, so that files written beside them are kept."""
    files = site_of(built.venv).glob("*.pth")
    lines = (Path(line) for file in files for line in file.read_text(errors="replace").splitlines())
    return [code / line.relative_to(built.code) for line in lines if line.is_relative_to(built.code)]


def _write_metadata(table: str, site: Path) -> None:
    """For the many packages that ask `importlib.metadata` for their own version when they are imported."""
    fields = dict(re.findall(r"""(?m)^\s*(name|version)\s*=\s*["'](\w[\w.+!-]*)["']""", table)[::-1])
    if name := fields.get("name"):
        version = fields.get("version", "0+unknown")
        folder = site / ("-".join(re.sub("-", "_", each) for each in (name, version)) + ".dist-info")
        folder.mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (folder / "RECORD").write_text(f"{folder.name}/METADATA,,\n{folder.name}/RECORD,,\n")


def _write_scripts(table: str, programs: Path) -> None:
    entries = re.findall(r"""(?m)^\s*"?(\w[\w.-]*)"?\s*=\s*["']([\w.]+):([\w.]+)""", table)
    for name, module, function in entries:
        text = f"import importlib, sys\nsys.exit(importlib.import_module({module!r}).{function}())\n"
        replace_file(programs / name, f"#!{programs}/python\n{text}", 0o755)
