"""What ./scripts/demo, test, lint and bench run first: make the environments, then go on inside them."""

import os
import sys

from sandbox.environments import LATEST, MAIN
from sandbox.errors import SandboxError

_WITH_TEST_TOOLS = {"sandbox.checks": (MAIN, LATEST), "sandbox.linters": (MAIN,), "bench": (MAIN,)}


def main(module: str, arguments: list[str]) -> None:
    MAIN.ensure("sandbox")
    for environment in _WITH_TEST_TOOLS.get(module, ()):
        environment.ensure("sandbox,test")
    python = MAIN.program("python")
    os.execv(python, (python, "-m", module, *arguments))


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2:])
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
