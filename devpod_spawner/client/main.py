"""devpodctl's entry point."""

import gc
import sys


def main() -> None:
    arguments = sys.argv[1:]
    # ssh runs `devpodctl proxy` for every connection, so it goes around the command-line library.
    if arguments[:1] == ["proxy"]:
        gc.disable()  # imports make much to scan and nothing to collect
        from .ssh.proxy import run

        gc.freeze()
        gc.enable()
    else:
        gc.set_threshold(100_000)  # the same goes for a listing of files
        from .cli.app import run
    code = run(arguments)
    gc.freeze()  # spares the last collection
    sys.exit(code)
