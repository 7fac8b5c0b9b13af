"""devpodctl's entry point."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    # ssh runs `devpodctl proxy` for every connection, so it goes around the command-line library.
    if arguments[:1] == ["proxy"]:
        import gc

        gc.disable()  # imports make much to scan and nothing to collect
        from .ssh.proxy import run

        gc.freeze()
        gc.enable()
    else:
        from .cli.app import run
    sys.exit(run(arguments))
