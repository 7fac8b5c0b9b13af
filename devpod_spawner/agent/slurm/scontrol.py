"""`scontrol`, within a job, as far as scripts use it to learn their nodes' names."""

import os
import sys

from devpod_spawner.agent.common.slurm_options import BadOption
from devpod_spawner.agent.slurm.allocation import expand_hosts


def main(arguments: list[str]) -> int:
    try:
        match " ".join(arguments).replace("=", " ").split():
            case ["show", "hostnames" | "hostname", *lists]:
                print(*expand_hosts(",".join(lists) or os.environ.get("SLURM_JOB_NODELIST", "")), sep="\n")
            case ["show", "hostlist", *lists]:
                print(*expand_hosts(",".join(lists)), sep=",")
            case words:
                raise BadOption(f"'{' '.join(words[:2])}' is not supported here; 'show hostnames' is.")
    except BadOption as error:
        print(f"scontrol: error: {error}", file=sys.stderr)
        return 1
    return 0
