"""Scripts on two pods' real wrappers."""

import socket
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client

import pytest

from devpod_spawner.agent.slurm.allocation import Allocation
from tests.agent.local_pod import PIPES, finish
from tests.support import wait_until
from tests.support.free_ports import free_ports

# It saves once it is allowed to, and counts the signals that it got.
TRAINER = """
import os, pathlib, signal, time
task, got = os.environ["SLURM_PROCID"], []
signal.signal(signal.SIGTERM, lambda *_: got.append(pathlib.Path("told" + task).touch()))
pathlib.Path("ready" + task).touch()
while not (got and os.path.exists("may-save")):
    time.sleep(0.02)
print("task", task, "saved after", len(got))
"""


class TwoNodes:
    def __init__(self, new_pod):
        agent_port, self.port = free_ports(2)
        self.pods = [new_pod(address=f"127.0.0.1{rank}", agent_port=agent_port) for rank in range(2)]
        self.folder = self.pods[0].home
        (self.folder / "train.py").write_text(TRAINER)
        for rank, pod in enumerate(self.pods):
            pod.environment |= {
                **{"DEVPOD_JOB_ID": "j1", "DEVPOD_PEERS": "127.0.0.1{rank}", "DEVPOD_SRUN_KEY": "k" * 64},
                **{"NNODES": "2", "NODE_RANK": str(rank), "DEVPOD_GPUS": "2", "SLURM_NTASKS_PER_NODE": "2"},
                "SLURM_TMPDIR": str(pod.home / "local"),
            }
            pod.hasten("slurm/link.py", SRUN_PORT=self.port)
            pod.serve("sidecar")

    def start(self, script, *arguments):
        env = {"DEVPOD_BATCH_SCRIPT": script}
        return [
            pod.start_job(pod.root / "libexec/agent", "slurm", "sbatch", "job", *arguments, env=env, **PIPES)
            for pod in self.pods
        ]

    def wait_for(self, name, tasks=range(4)):
        wait_until(lambda: all((self.folder / f"{name}{task}").exists() for task in tasks))


@pytest.fixture
def nodes(new_pod):
    return TwoNodes(new_pod)


def test_the_script_runs_once_and_srun_takes_its_folder_variables_and_input_to_every_node(nodes):
    script = """#!/bin/bash -e
    echo "script $1 on $(scontrol show hostnames | xargs) with $SLURM_NTASKS"
    module load cuda; ml gcc
    scontrol show job "$SLURM_JOB_ID" | grep -q NumNodes=2
    srun test -w "$SLURM_TMPDIR"
    mkdir sub; cd sub; export NNODES=9 MINE="a  b"; unset LANG
    show() { echo "task $SLURM_PROCID $SLURM_NODEID.$SLURM_LOCALID $NODE_RANK $MINE ${LANG-none} $PWD $(cat)"; }
    export -f show
    echo fed | srun bash -c show | sort
    echo "asked $(srun -N1 -n1 -w 127.0.0.11 printenv SLURMD_NODENAME)"
    srun -n2 -l -o 'logs/%t.txt' --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES; cat logs/1.txt
    srun nonesuch 2>/dev/null || echo "missing $?"
    srun sh -c 'exit $((SLURM_PROCID == 2 ? 7 : 0))'
    echo unreached
    """
    first, other = map(finish, nodes.start(script, "argument"))
    assert [line for line in first.stdout.splitlines() if not line.startswith("devpod: ")] == [
        "script argument on 127.0.0.10 127.0.0.11 with 4",
        *(f"task {n} {n // 2}.{n % 2} {n // 2} a  b none {nodes.folder}/sub fed" for n in range(4)),
        "asked 127.0.0.11",
        "1: 0",
        "missing 127",
        "srun: error: 127.0.0.11: task 2: Exited with exit code 7",
    ]
    assert "skipped 'module load cuda'" in first.stdout
    assert (first.returncode, other.returncode) == (7, 0)
    assert "script argument" not in other.stdout


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_stop_reaches_each_task_once_and_its_last_words_reach_the_log(nodes, order):
    jobs = nodes.start("srun --kill-on-bad-exit python train.py; echo went on")
    nodes.wait_for("ready")
    for rank in order:
        jobs[rank].terminate()
        nodes.wait_for("told", (2 * rank, 2 * rank + 1))
    (nodes.folder / "may-save").touch()
    first, other = map(finish, jobs)
    assert sorted(line for line in first.stdout.splitlines() if "devpod" not in line) == [
        f"task {task} saved after 1" for task in range(4)
    ]
    assert (first.returncode, other.returncode) == (143, 143)
    assert all(pod.report()["signalled"] for pod in nodes.pods)


def test_a_failure_or_a_kill_stops_the_other_tasks_and_a_caller_needs_the_key(nodes):
    jobs = nodes.start("""
    touch may-save; until [ -e tried ]; do sleep 0.02; done
    srun -K -n2 sh -c '[ $SLURM_PROCID = 0 ] || exec python train.py; until [ -e ready1 ]; do sleep 0.02; done; exit 3'
    echo "failed with $?"
    srun -n1 -r1 python train.py &
    until [ -e ready0 ]; do sleep 0.02; done; kill $!; wait
    """)
    wait_until((nodes.folder / "may-save").exists)
    with pytest.raises(AuthenticationError):
        Client(("127.0.0.11", nodes.port), authkey=b"another")
    socket.create_connection(("127.0.0.11", nodes.port)).close()
    (nodes.folder / "tried").touch()
    first, other = map(finish, jobs)
    assert [line for line in first.stdout.splitlines() if not line.startswith(("devpod: ", "srun: "))] == [
        "task 1 saved after 1",
        "failed with 3",
        "task 0 saved after 1",
    ]
    assert (first.returncode, other.returncode) == (0, 0)


def test_a_plain_job_has_nothing_of_slurm_and_says_that_it_skips_directives(pod):
    (pod.home / "job.sh").write_text(
        "#SBATCH --nodes=2\n#SBATCH -t 5\nenv | grep SLURM; echo $PATH | grep run.slurm"
    )
    [line] = pod.job("bash", "job.sh").stdout.splitlines()
    assert "(--nodes, -t)" in line
    assert line.endswith("devpodctl run -f job.sh")


def test_a_resumed_job_keeps_its_numbers():
    def numbers(**ids):
        job = Allocation({"DEVPOD_SRUN_KEY": "k", "SLURM_ARRAY_TASK_ID": "2", **ids}).script_variables("/")
        return job["SLURM_JOB_ID"], job["SLURM_ARRAY_JOB_ID"]

    assert numbers(DEVPOD_JOB_ID="t-2", DEVPOD_OUTPUT_ID="s-2") == numbers(DEVPOD_JOB_ID="s-2")
    assert numbers(DEVPOD_JOB_ID="s-1")[0] != numbers(DEVPOD_JOB_ID="s-2")[0]
