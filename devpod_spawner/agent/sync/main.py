"""The commands that devpodctl runs in a pod over SSH."""

import gc
import glob
import os
import sys

from devpod_spawner.agent.common.archives import BadArchive
from devpod_spawner.agent.sync import copying


def run_sync(arguments: list[str]) -> int:
    gc.set_threshold(100_000)  # a listing of files is much to scan and nothing to collect
    match arguments:
        case ["receive", destination, source]:
            from devpod_spawner.agent.sync.receiver import receive

            return receive(destination, source)
        case ["copy-in" | "copy-out" as direction, *paths] if paths:
            return _copy(direction, [os.path.expanduser(path) or os.curdir for path in paths])
    return 2


def _copy(direction: str, paths: list[str]) -> int:
    problems: list[str] = []
    incoming, outgoing = sys.stdin.buffer, sys.stdout.buffer
    outgoing.write(copying.GREETING)
    outgoing.flush()
    try:
        os.chdir(os.path.expanduser("~"))  # a shell's startup file may have gone elsewhere
        if direction == "copy-in":
            copying.receive(copying.read_plan(incoming), incoming, paths[0], problems.append, lambda *_: None)
        else:
            sources = [found for path in paths for found in _matching(path)]
            copying.send(sources, outgoing, problems.append, lambda *_: None)
    except OSError as error:
        problems.insert(0, copying.problem(error))
    except BadArchive as error:
        problems.insert(0, f"What arrived is not whole: {error}")
    sys.stderr.writelines(f"{problem}\n" for problem in problems)
    return 1 if problems else 0


def _matching(pattern: str) -> list[str]:
    return [pattern] if os.path.lexists(pattern) else sorted(glob.glob(copying.as_glob(pattern))) or [pattern]
