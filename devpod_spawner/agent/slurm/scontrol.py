"""`scontrol`, within a job, as far as scripts use it to learn their nodes' names and to log their job."""

import os
import sys

from devpod_spawner.agent.common.slurm_options import BadOption
from devpod_spawner.agent.slurm.allocation import Allocation, expand_hosts

_OF_THE_JOB = {
    "JobId": "SLURM_JOB_ID",
    "JobName": "SLURM_JOB_NAME",
    "NodeList": "SLURM_JOB_NODELIST",
    "BatchHost": "SLURM_SUBMIT_HOST",
    "NumNodes": "SLURM_JOB_NUM_NODES",
    "NumTasks": "SLURM_NTASKS",
    "WorkDir": "SLURM_SUBMIT_DIR",
}


def main(arguments: list[str]) -> int:
    try:
        match " ".join(arguments).replace("=", " ").split():
            case ["show", "hostnames" | "hostname", *lists]:
                print(*expand_hosts(",".join(lists) or os.environ.get("SLURM_JOB_NODELIST", "")), sep="\n")
            case ["show", "hostlist", *lists]:
                print(*expand_hosts(",".join(lists)), sep=",")
            case ["show", "job" | "jobid", *_] | ["-d" | "-dd", "show", "job" | "jobid", *_]:
                job = Allocation.of_this_job().environment
                print(
                    *(f"{key}={job[name]}" for key, name in _OF_THE_JOB.items() if name in job), sep="\n   "
                )
            case words:
                raise BadOption(
                    f"'{' '.join(words[:2])}' is not supported here; 'show hostnames' and 'show job' are."
                )
    except BadOption as error:
        print(f"scontrol: error: {error}", file=sys.stderr)
        return 1
    return 0
