"""Building an environment with uv. It is a process of its own, since the wrapper reaps every child that it has.

uv looks only at a virtual environment's own packages. So while it works, each package of the base has a stub
there: metadata with no files. What a stub satisfies is not fetched, and if all is satisfied no index is asked.
"""

import contextlib
import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from email.parser import HeaderParser
from importlib.metadata import Distribution
from pathlib import Path

from devpod_spawner.agent.common.archives import pack_folder
from devpod_spawner.agent.common.locks import keep_touching, locked
from devpod_spawner.agent.common.report import CannotStart, log
from devpod_spawner.agent.job.code_snapshot import digest_of, unpack_code_snapshot
from devpod_spawner.agent.job.python_env.base import BasePython, add_sites, site_of, write_wrappers
from devpod_spawner.agent.job.python_env.indexes import pips_settings
from devpod_spawner.agent.job.python_env.recipe import EnvironmentFailed, Recipe
from devpod_spawner.agent.job.python_env.store import Built, Store
from devpod_spawner.agent.jupyter.bundled import bundled_jupyter

# The image's are built for the cluster's GPUs, and a lock file has whichever was newest on its author's machine.
_KEPT_DESPITE_A_LOCK = ("torch", "torchaudio", "torchvision", "triton")
_STUB = "devpod-stub"
_CACHE_SECONDS = 30 * 24 * 3600
_OWN_INDEX = re.compile(r"(?m)^\s*(-i\s|--index-url|index-url\s*=|default\s*=\s*true)")


def build_once(archive: str) -> int:
    """Build the job's environment, unless another job has meanwhile. A failure's cause goes to stdout."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    recipe = Recipe.of(os.environ)
    store = Store(recipe.store, recipe.key or "")
    try:
        store.root.mkdir(parents=True, exist_ok=True)
        with locked(store.lock_file, "building this environment"):
            if not store.find():
                _build(recipe, store, Path(archive))
    except CannotStart as error:
        sys.stdout.write(str(error))
    except OSError as error:
        sys.stdout.write(f"The environment cannot be built in {store.root}: {error}.")
    return 0


def _build(recipe: Recipe, store: Store, archive: Path) -> None:
    began = time.monotonic()
    sources = " and ".join(filter(None, [recipe.file, recipe.setup and "the setup command"]))
    log(f"Building the environment from {sources}.")
    store.make_room()
    built = store.new()
    keep_touching([str(built.folder)])
    try:
        with tempfile.TemporaryDirectory(prefix="devpod-") as scratch:
            Build(recipe, built, Path(scratch)).run(archive)
    except BaseException:
        built.remove()
        raise
    log(f"The environment was built in {time.monotonic() - began:.0f} s, and is kept in {built.folder}.")


class Build:
    """One build, in a folder that nobody else uses before it is whole."""

    def __init__(self, recipe: Recipe, built: Built, scratch: Path) -> None:
        self._recipe, self._built, self._scratch = recipe, built, scratch
        self._base = BasePython.find(os.environ)
        self._keeps_code = bool(recipe.snapshot and recipe.needs_code)
        self._code = built.code if self._keeps_code else Path(recipe.workdir or scratch / "code")
        self._uv = _unpack_uv()
        self._variables = {name: value for name, value in os.environ.items() if not _redirects(name)} | {
            "PATH": f"{built.venv}/bin:{scratch}/bin:{self._uv.parent}:{os.environ['PATH']}",
            "VIRTUAL_ENV": str(built.venv),
            "PYTHONUSERBASE": str(built.venv),  # so that no pip at all can reach the dev pod's packages
            # On the same disk, so that environments share their packages' files.
            "UV_CACHE_DIR": str(built.folder.with_name(".cache")),
            "UV_PYTHON_DOWNLOADS": "never",
        }

    def run(self, archive: Path) -> None:
        recipe, built, base = self._recipe, self._built, self._base
        if recipe.snapshot:
            unpack_code_snapshot(archive, recipe.snapshot, self._code, lambda name: name, time.time())
        self._variables = pips_settings(os.environ, has_own_index=self._has_own_index()) | self._variables
        self._empty_an_old_cache()
        self._run_uv("venv", "--quiet", "--no-project", "--python", base.executable, str(built.venv))
        add_sites(site_of(built.venv) / "devpod-base.pth", base.sites)
        packages, scripts = base.packages(), base.scripts()
        stubs = {name: _write_stub(name, Path(found), built.venv) for name, found in packages.items()}
        write_wrappers(self._scratch / "bin", built.venv / "bin" / "python", scripts)
        if recipe.file:
            self._install(recipe.file, packages)
        if recipe.setup:
            shell = shutil.which("bash") or "sh"
            if code := self._call(shell, "-ec", recipe.setup):
                raise EnvironmentFailed(f"The setup command exited with code {code}.")
        inherited = {name: packages[name] for name, stub in stubs.items() if stub and _remove_stub(stub)}
        built.finish(
            {
                "python": base.executable,
                "sites": base.sites,
                "inherited": inherited,
                "scripts": scripts,
                "code": self._pack_code() if self._keeps_code else None,
            }
        )

    def _install(self, file: str, packages: dict[str, str]) -> None:
        is_lock = os.path.basename(file) == "uv.lock"
        wanted = self._from_lock(file, packages) if is_lock else [f"--requirements={file}"]
        # uv may ask the index about a package that it then keeps, and the pod may have no route there.
        if self._call(str(self._uv), "pip", "install", *wanted, "--check", "--no-index", "--offline", "-qq"):
            self._run_uv("pip", "install", *wanted, "--compile-bytecode")

    def _from_lock(self, lock: str, packages: dict[str, str]) -> list[str]:
        """uv's options for the locked versions. The image's torch stays, if the project allows that."""
        project, exported = os.path.dirname(lock) or os.curdir, self._scratch / "uv.lock.txt"
        export = ["export", "--quiet", "--frozen", "--no-default-groups", "--no-emit-project"]
        export += ["--directory", project, "--output-file", str(exported)]
        wanted = [f"--requirements={each}" for each in (os.path.join(project, "pyproject.toml"), exported)]
        kept = {
            name: Distribution.at(packages[name]).version for name in _KEPT_DESPITE_A_LOCK if name in packages
        }
        self._run_uv(*export, *(f"--prune={name}" for name in kept))
        if not (notes := _differences(self._code / lock, kept)):
            return wanted
        (pins := self._scratch / "image.txt").write_text("".join(f"{name}=={kept[name]}\n" for name in kept))
        with_pins = [*wanted, f"--constraints={pins}"]
        tries = (["--check", "--no-index", "--offline"], ["--dry-run"])
        if all(self._call(str(self._uv), "pip", "install", *with_pins, *how, "-qq") for how in tries):
            self._run_uv(*export)
            return wanted
        for note in notes:
            log(note)
        return with_pins

    def _has_own_index(self) -> bool:
        names = (self._recipe.file, "pyproject.toml", "uv.toml")
        files = filter(Path.is_file, (self._code / name for name in names if name))
        # Without the zeros, UTF-16 reads as well.
        texts = (file.read_bytes().replace(b"\0", b"").decode("ascii", "ignore") for file in files)
        return any(map(_OWN_INDEX.search, texts))

    def _empty_an_old_cache(self) -> None:
        """Keep the downloads from growing for ever. Environments keep the files that they link to."""
        with contextlib.suppress(FileNotFoundError):
            made = Path(self._variables["UV_CACHE_DIR"], "CACHEDIR.TAG").stat().st_mtime
            if time.time() - made > _CACHE_SECONDS:
                self._call(str(self._uv), "cache", "clean", "--quiet")

    def _pack_code(self) -> str:
        with gzip.GzipFile(self._built.code_archive, "wb", compresslevel=1) as archive:
            pack_folder(self._code, archive)
        return digest_of(self._built.code_archive)

    def _run_uv(self, *arguments: str) -> None:
        if self._call(str(self._uv), *arguments):
            raise EnvironmentFailed(
                f"The environment could not be built from {self._recipe.file or 'this image'}. Its log has the "
                "cause. To run on the image's packages alone, give --python-env none."
            )

    def _call(self, *command: str) -> int:
        return subprocess.call(
            command, cwd=self._code, env=self._variables, stdin=subprocess.DEVNULL, stdout=sys.stderr
        )


def _differences(lock: Path, kept: dict[str, str]) -> list[str]:
    """A note for each of these versions that is not the locked one."""
    text, notes = lock.read_text(encoding="utf-8", errors="replace"), []
    for name, version in kept.items():
        locked_at = re.findall(rf'(?m)^name = "{name}"\nversion = "([^"+]+)', text)
        if locked_at and version.partition("+")[0] not in locked_at:
            notes.append(
                f"uv.lock has {name} {locked_at[0]}, but the image's {version} stays. "
                f"To insist, write {name}=={locked_at[0]} in pyproject.toml."
            )
    return notes


def _redirects(variable: str) -> bool:
    """Whether it would send an installer's work somewhere else."""
    names = (
        r"PIP_(USER|PREFIX|TARGET)|UV_(PYTHON|SYSTEM_PYTHON|PROJECT_ENVIRONMENT)|CONDA_(PREFIX|DEFAULT_ENV)"
    )
    return bool(re.fullmatch(names, variable))


def _unpack_uv() -> Path:
    """uv's wheel is one of the sidecar's archives, so that only a pod that builds copies it."""
    with bundled_jupyter() as archives:
        program = next(archives.unpack("uv").glob("*.data/scripts/uv"))
    program.chmod(0o755)
    return program


def _write_stub(name: str, metadata: Path, venv: Path) -> Path | None:
    real = Distribution.at(metadata)
    try:
        # Each property of `real` would parse the whole README again, for every package of the image.
        text = real.read_text("METADATA") or real.read_text("PKG-INFO") or metadata.read_text("utf-8")
        head = HeaderParser().parsestr(text.partition("\n\n")[0])
        version, extras = head["Version"], head.get_all("Provides-Extra", [])
        needs = head.get_all("Requires-Dist") or (metadata.suffix == ".egg-info" and real.requires) or []
    except (OSError, ValueError, TypeError, KeyError):
        return None
    if not version or not re.fullmatch(
        r"(\d+!)?\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*(\+[a-z\d.]+)?", version
    ):
        return None  # uv would refuse the whole environment
    fields = [("Metadata-Version", "2.1"), ("Name", name), ("Version", version)]
    fields += [*(("Requires-Dist", each) for each in needs), *(("Provides-Extra", each) for each in extras)]
    stub = site_of(venv) / f"{name.replace('-', '_')}-{version}.dist-info"
    files = {"METADATA": "".join(f"{key}: {value}\n" for key, value in fields), "INSTALLER": _STUB}
    if entry_points := real.read_text("entry_points.txt"):
        files["entry_points.txt"] = entry_points  # setuptools finds its own commands there
    with contextlib.suppress(ValueError):
        if "vcs_info" in json.loads(origin := real.read_text("direct_url.json") or "{}"):
            files["direct_url.json"] = origin
    files["RECORD"] = "".join(f"{stub.name}/{file},,\n" for file in (*files, "RECORD"))
    stub.mkdir()
    for file, text in files.items():
        (stub / file).write_text(text, encoding="utf-8")
    return stub


def _remove_stub(stub: Path) -> bool:
    """Returns False if a real package has taken its place."""
    if is_there := Distribution.at(stub).read_text("INSTALLER") == _STUB:
        shutil.rmtree(stub)
    return is_there
