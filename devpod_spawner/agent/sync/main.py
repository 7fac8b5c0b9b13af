"""The commands that devpodctl runs in a pod over SSH."""

import json
import os
import sys

from devpod_spawner.agent.sync import read_only
from devpod_spawner.agent.sync.receiver import receive


def run_sync(arguments: list[str]) -> int:
    match arguments:
        case ["receive", destination, source]:
            return receive(destination, source)
        case ["read-only", *patterns]:
            print(f"\n{json.dumps(list(read_only.read_only_files(read_only.matching(patterns))))}")
            return 0
        case ["make-writable", destination]:
            path = os.path.join(os.path.expanduser("~"), os.path.expanduser(destination))
            read_only.make_writable(path, json.load(sys.stdin))
            return 0
    return 2
