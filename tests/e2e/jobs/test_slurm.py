"""sbatch scripts on two nodes."""

import json
import re
import shutil
from contextlib import chdir

import pytest

from sandbox.layout import REPO

TASKS = """#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 --time=10 --array=7
#SBATCH --gres=gpu:h100:1
#SBATCH --account=lab
echo "script $SLURM_ARRAY_TASK_ID $1 {{ kept }} $(( SLURM_JOB_ID > 0 ))"
export HEAD=$(hostname)
echo shared > from-the-script
srun touch "$SLURM_TMPDIR/mine" || exit 2
[ "$(srun --ntasks-per-node=1 hostname | sort)" = "$(scontrol show hostnames)" ] || exit 1
srun sh -c 'getent hosts $HEAD >/dev/null && echo task $SLURM_PROCID/$SLURM_NTASKS $NODE_RANK $(cat from-the-script)'
srun sh -c 'exit $((SLURM_PROCID == 3 ? 5 : 0))'
"""


def submit(user, *arguments):
    with chdir(user.home / "code"):
        result = user.ctl("run", "--detach", "--json", "--file", *arguments)
    job_id = json.loads(result.stdout)["id"]
    user.ctl("wait", job_id, check=False, timeout=290)
    return job_id, result.stderr


def test_a_script_runs_once_and_its_tasks_on_every_node(user):
    (user.home / "code").mkdir()
    (user.home / "code/job.sbatch").write_text(TASKS)
    sweep, told = submit(user, "job.sbatch", "--", "argument")
    assert "line 4: --account: Not used" in told
    job, log = user.api.get(f"jobs/{sweep}-1").json(), user.api.get(f"jobs/{sweep}-1/logs").text
    assert (job["state"], job["exit_code"], job["failed_rank"]) == ("failed", 5, 0), log
    assert re.findall(r"script \d.*", log) == ["script 7 argument {{ kept }} 1"]
    assert sorted(re.findall(r"task \d/.*", log)) == [f"task {n}/4 {n // 2} shared" for n in range(4)]


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_usual_torchrun_script_trains_one_model(user):
    shutil.copytree(REPO / "examples", user.home / "code")
    job_id, _ = submit(user, "train.sbatch", "--gpu", "h100", "--", "--steps", "20")
    log = user.api.get(f"jobs/{job_id}/logs").text
    assert user.api.get(f"jobs/{job_id}").json()["state"] == "succeeded", log
    weights = dict(re.findall(r"rank (\d) weights (\w+)", log))
    assert sorted(weights) == ["0", "1", "2", "3"]
    assert len(set(weights.values())) == 1
