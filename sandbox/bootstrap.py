"""What ./scripts/demo, test, lint, docs and bench run first: make the environments, then go on inside them."""

import os
import sys

from sandbox.errors import SandboxError
from sandbox.host.environments import LATEST, MAIN

_WITH_TEST_TOOLS = {
    "sandbox.checks.tiers": (MAIN, LATEST),
    "sandbox.checks.linters": (MAIN,),
    "bench": (MAIN,),
    "manual": (MAIN,),
}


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
