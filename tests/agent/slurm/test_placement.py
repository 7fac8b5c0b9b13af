import pytest

from devpod_spawner.agent.common.slurm_options import BadOption, read_options
from devpod_spawner.agent.slurm.allocation import Allocation, expand_hosts
from devpod_spawner.agent.slurm.placement import StepShape

JOB = {
    "DEVPOD_JOB_ID": "j1",
    "DEVPOD_PEERS": "n{rank}.job",
    "DEVPOD_SRUN_KEY": "k",
    "NNODES": "3",
    "DEVPOD_GPUS": "4",
}


def variables(**given):
    return JOB | given | Allocation(JOB | given).script_variables("/code")


def shape(line, **given):
    environment = variables(**given)
    return StepShape(dict(read_options(line.split())[0]), environment, Allocation(environment))


def tasks(line, *names, **given):
    step = shape(line, **given)
    found = (task for node in step.task_variables(step.place([]), 0) for task in node.values())
    return " ".join("/".join(task.get(name, "-") for name in names) for task in found)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", "n0 n0 n1 n1 n2 n2"),
        ("--ntasks-per-node 1", "n0 n1 n2"),
        ("--tasks-per-node=1 -N2", "n0 n1"),
        ("-n4", "n0 n0 n1 n2"),
        ("-n 1", "n0"),
        ("-N1", "n0 n0"),
        ("--nodes=1 --ntasks=1 -w n2.job", "n2"),
        ("-ulN2 -n2 -x n0", "n1 n2"),
        ("-w n[1-2] -n2", "n1 n2"),
        ("-r1 -N1 -n1", "n1"),
    ],
)
def test_tasks_go_to_nodes_in_blocks(line, expected):
    assert tasks(line, "SLURMD_NODENAME", SLURM_NTASKS_PER_NODE="2") == expected


def test_a_task_sees_every_gpu_unless_it_has_its_own():
    names = ("SLURM_PROCID", "SLURM_LOCALID", "CUDA_VISIBLE_DEVICES")
    assert tasks("-N1 -n2", *names) == "0/0/- 1/1/-"
    assert tasks("-N1 -n2", *names, SLURM_GPUS_PER_TASK="2") == "0/0/0,1 1/1/2,3"
    assert tasks("-N1 -n2 --gpus-per-task=1 --gpu-bind=none", *names) == "0/0/0,1 1/1/0,1"


@pytest.mark.parametrize(("line", "room"), [("-n1 --gres=gpu:2", 6), ("-n1 -G1", 12), ("-n1 --exclusive", 9)])
def test_steps_in_the_background_get_their_own_gpus_or_cpus_and_then_wait(line, room):
    step, taken = shape(line, SLURM_NTASKS_PER_NODE="3"), []
    for _ in range(room):
        taken += step.place(taken)
    gpus = [(share.node, gpu) for share in taken for gpu in share.gpus]
    assert len(set(gpus)) == len(gpus)
    assert step.place(taken) is None
    assert shape(f"{line} --overlap").place(taken)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-N4", "4 nodes"),
        ("-w gpu7", "gpu7 is not a node"),
        ("--gres=gpu:8", "8 GPUs"),
        ("-n x", "whole number"),
    ],
)
def test_a_step_that_can_never_run_is_refused(line, cause):
    with pytest.raises(BadOption, match=cause):
        shape(line)


def test_the_script_is_told_of_tasks_only_if_it_asked_for_them():
    assert "SLURM_NTASKS" not in variables()
    assert variables(SLURM_NTASKS="7")["SLURM_TASKS_PER_NODE"] == "3,2(x2)"
    assert variables()["SLURM_JOB_NODELIST"] == "n0,n1,n2"


def test_the_tasks_of_an_array_have_numbers_of_their_own_and_one_in_common():
    one, two = (variables(DEVPOD_JOB_ID=f"j1-{n}", SLURM_ARRAY_TASK_ID="0") for n in (1, 2))
    assert one["SLURM_ARRAY_JOB_ID"] == two["SLURM_ARRAY_JOB_ID"]
    assert int(one["SLURM_JOB_ID"]) != int(two["SLURM_JOB_ID"])


def test_host_lists_are_expanded():
    assert expand_hosts("a,gpu[08-10,7] r[1-2]x") == ["a", "gpu08", "gpu09", "gpu10", "gpu7", "r1x", "r2x"]
    for wrong in ("a[1", "a[1-999999999]"):
        with pytest.raises(BadOption):
            expand_hosts(wrong)
