"""./scripts/docs: write the reference pages, and build the manual as a site."""

import argparse
import subprocess
import sys

from manual import reference
from sandbox.checks.linters import LINTERS
from sandbox.host.environments import MAIN
from sandbox.layout import REPO


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./scripts/docs",
        description="Write the reference pages from the code, and build the manual into site/.",
    )
    parser.add_argument("--serve", action="store_true", help="serve it on localhost, and follow edits")
    options = parser.parse_args()
    for page in reference.PAGES:
        (REPO / "docs" / page).write_text(reference.render(page), encoding="utf-8")
    command = ("serve",) if options.serve else LINTERS["site"][1:]
    sys.exit(subprocess.run((MAIN.program("zensical"), *command), cwd=REPO).returncode)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
