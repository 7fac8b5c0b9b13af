"""./scripts/lint: the linters, which ./scripts/test and pre-commit also run."""

import os
import shlex
import subprocess
import sys

from sandbox.console import say
from sandbox.errors import SandboxError
from sandbox.host.conda import ensure_prefix
from sandbox.host.environments import MAIN
from sandbox.layout import REPO, own_cache

# actionlint has shellcheck read the workflows' scripts.
_CONDA_PACKAGES = ("actionlint=1.7", "biome=2.4", "shellcheck=0")
_WORKFLOWS = sorted(str(file.relative_to(REPO)) for file in REPO.glob(".github/workflows/*.yml"))
LINTERS = {
    "ruff": ("ruff", "check"),
    "format": ("ruff", "format", "--check"),
    "mypy": ("mypy",),
    "imports": ("lint-imports", "--no-cache"),
    "biome": ("biome", "lint", "--error-on-warnings"),
    "actionlint": ("actionlint", *_WORKFLOWS),
    "site": ("zensical", "build", "--clean", "--strict"),
}


def main(arguments: list[str]) -> None:
    if arguments and arguments[0] not in LINTERS:
        sys.exit(f"Usage: ./scripts/lint [NAME [ITS OPTIONS]], where NAME is one of {', '.join(LINTERS)}.")
    folders = (MAIN.folder / "bin", ensure_prefix(own_cache(), "linters", _CONDA_PACKAGES) / "bin")
    env = {**os.environ, "PATH": os.pathsep.join((*map(str, folders), os.environ["PATH"]))}
    failed = []
    for name in arguments[:1] or LINTERS:
        command = (*LINTERS[name], *arguments[1:])
        say(f"$ {shlex.join(command)}")
        if subprocess.run(command, env=env, cwd=REPO).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
