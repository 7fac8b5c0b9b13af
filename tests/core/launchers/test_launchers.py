"""What each launcher renders, against the flags that its tool documents."""

import shlex
from contextlib import suppress
from dataclasses import replace
from string import Template

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.launchers import BUILT_IN, Group

TWO = Group(2, 8, 8, "head", 29500, "h100", "nvidia", node_rank="R", pod_ip="IP", hostfile="F")
ONE = replace(TWO, nodes=1, master_addr="localhost")
TORCHRUN = "torchrun --nnodes 2 --nproc-per-node 8 --node-rank R --master-addr head --master-port 29500"
DEEPSPEED = "deepspeed --hostfile F --node_rank R --master_addr head --master_port 29500 --no_ssh"
ACCELERATE = (
    "accelerate launch --num_machines 2 --num_processes 16 --machine_rank R --main_process_ip head "
    "--main_process_port 29500 --deepspeed_multinode_launcher standard"
)
VLLM_GROUP = "--nnodes 2 --node-rank R --master-addr head --master-port 29500"
SGLANG = "python3 -m sglang.launch_server --model-path m"
SGLANG_GROUP = "--nnodes 2 --node-rank R --dist-init-addr head:29500"
PRIMUS = "primus-cli direct -- train pretrain --config exp.yaml"


def launch(name, command, group=TWO):
    return BUILT_IN[name](group, shlex.split(command))


@pytest.mark.parametrize(
    ("name", "command", "expected"),
    [
        ("plain", "bash run.sh --n", "bash run.sh --n"),
        ("torchrun", "train.py --lr 3e-4", f"{TORCHRUN} -- train.py --lr 3e-4"),
        ("torchrun", "python train.py", f"{TORCHRUN} -- train.py"),
        ("torchrun", "python3 -m pkg.train -m x", f"{TORCHRUN} --module -- pkg.train -m x"),
        ("torchrun", "-m pkg.train", f"{TORCHRUN} --module -- pkg.train"),
        ("torchrun", "python -O train.py", f"{TORCHRUN} --no_python -- python -O train.py"),
        ("torchrun", ".venv/bin/python train.py", f"{TORCHRUN} --no_python -- .venv/bin/python train.py"),
        ("torchrun", "bash run.sh train.py", f"{TORCHRUN} --no_python -- bash run.sh train.py"),
        ("torchrun", "torchrun --tee 3 train.py --nnodes 9", f"{TORCHRUN} --tee 3 -- train.py --nnodes 9"),
        ("torchrun", "--tee 3 -- ./run", f"{TORCHRUN} --tee 3 --no_python -- ./run"),
        (
            "deepspeed",
            "train.py --deepspeed ds.json",
            f"{DEEPSPEED} --no_local_rank -- -- train.py --deepspeed ds.json",
        ),
        ("deepspeed", "python -m train", f"{DEEPSPEED} --no_local_rank --module -- -- train"),
        ("deepspeed", "deepspeed train.py", f"{DEEPSPEED} -- -- train.py"),
        ("deepspeed", "deepspeed --module pkg.train --x", f"{DEEPSPEED} --module -- -- pkg.train --x"),
        ("accelerate", "train.py --use_fsdp", f"{ACCELERATE} --multi_gpu -- train.py --use_fsdp"),
        ("accelerate", "accelerate launch --use-fsdp train.py", f"{ACCELERATE} --use-fsdp -- train.py"),
        (
            "accelerate",
            "--config_file=ds.yaml -m train",
            f"{ACCELERATE} --config_file=ds.yaml --module -- train",
        ),
        ("megatron", "--num-layers 2", f"{TORCHRUN} -- pretrain_gpt.py --num-layers 2"),
        ("megatron-lm", "pretrain_t5.py --bf16", f"{TORCHRUN} -- pretrain_t5.py --bf16"),
        (
            "torchtitan",
            "x.toml --a.b 1",
            f"{TORCHRUN} --module -- torchtitan.train --job.config_file x.toml --a.b 1",
        ),
        (
            "torchtitan",
            "--module llama3 --config c",
            f"{TORCHRUN} --module -- torchtitan.train --module llama3 --config c",
        ),
        ("torchtitan", "-m mine.train --config c", f"{TORCHRUN} --module -- mine.train --config c"),
        ("primus", "exp.yaml --train_iters 5", f"{PRIMUS} --train_iters 5"),
        ("primus", "--config exp.yaml", PRIMUS),
        ("primus", "benchmark gemm", "primus-cli direct -- benchmark gemm"),
        ("primus", f"runner/{PRIMUS}", f"runner/{PRIMUS}"),
        ("vllm", "m", f"vllm serve m --tensor-parallel-size 8 --pipeline-parallel-size 2 {VLLM_GROUP}"),
        ("vllm", "vllm serve m -tp 16", f"vllm serve m -tp 16 --pipeline-parallel-size 1 {VLLM_GROUP}"),
        ("vllm", "m -pp=4", f"vllm serve m -pp=4 --tensor-parallel-size 4 {VLLM_GROUP}"),
        (
            "vllm",
            "m -dp 4",
            f"vllm serve m -dp 4 --tensor-parallel-size 4 --pipeline-parallel-size 1 {VLLM_GROUP}",
        ),
        (
            "vllm",
            "m -pcp 2",
            f"vllm serve m -pcp 2 --tensor-parallel-size 8 --pipeline-parallel-size 1 {VLLM_GROUP}",
        ),
        (
            "sglang",
            "m --attn-dp-size 4",
            f"{SGLANG} --attn-dp-size 4 --host 0.0.0.0 --port 30000 --tp-size 16 {SGLANG_GROUP}",
        ),
        (
            "sglang",
            "m --enable-dp-attention --dp=4",
            f"{SGLANG} --attn-dp-size=4 --host 0.0.0.0 --port 30000 --tp-size 16 {SGLANG_GROUP}",
        ),
        ("vllm", "--config c.yaml", f"vllm serve --config c.yaml {VLLM_GROUP}"),
        ("sglang", "m", f"{SGLANG} --host 0.0.0.0 --port 30000 --tp-size 16 {SGLANG_GROUP}"),
        ("sglang", f"{SGLANG} --tp 4 --port=80", f"{SGLANG} --tp 4 --port=80 --host 0.0.0.0 {SGLANG_GROUP}"),
        (
            "sglang",
            "m --pp-size 2",
            f"{SGLANG} --pp-size 2 --host 0.0.0.0 --port 30000 --tp-size 8 {SGLANG_GROUP}",
        ),
    ],
)
def test_two_nodes(name, command, expected):
    assert shlex.join(launch(name, command).command) == expected


@pytest.mark.parametrize(
    ("name", "command", "expected"),
    [
        ("torchrun", "train.py", "torchrun --standalone --nproc-per-node 8 -- train.py"),
        ("vllm", "m", "vllm serve m --tensor-parallel-size 8 --pipeline-parallel-size 1"),
        ("sglang", "m", f"{SGLANG} --host 0.0.0.0 --port 30000 --tp-size 8"),
        ("sglang", "m --dp-size 4", f"{SGLANG} --dp-size 4 --host 0.0.0.0 --port 30000 --tp-size 2"),
    ],
)
def test_one_node_needs_no_rendezvous(name, command, expected):
    assert shlex.join(launch(name, command, ONE).command) == expected


def test_accelerate_with_one_process_is_not_multi_gpu():
    assert "--multi_gpu" not in launch("accelerate", "train.py", replace(ONE, nproc_per_node=1)).command


def test_accelerate_is_told_when_there_is_no_gpu():
    assert launch("accelerate", "train.py", replace(TWO, gpus_per_node=0)).env["ACCELERATE_USE_CPU"] == "true"
    assert "ACCELERATE_USE_CPU" not in launch("accelerate", "train.py").env


def test_a_torchrun_inside_a_plain_command_joins_the_group():
    assert launch("plain", "./run.sh").env == {
        "PET_NNODES": "2",
        "PET_NPROC_PER_NODE": "8",
        "PET_NODE_RANK": "R",
        "PET_MASTER_ADDR": "head",
        "PET_MASTER_PORT": "29500",
    }
    assert launch("plain", "./run.sh", ONE).env == {}


@pytest.mark.parametrize(
    ("gpu_type", "command", "expected"),
    [("h100", "--bf16", "1"), ("h100", "--use-torch-fsdp2", None), ("b200", "--bf16", None)],
)
def test_megatron_gets_one_connection_where_it_demands_that(gpu_type, command, expected):
    env = launch("megatron", command, replace(TWO, gpu_type=gpu_type)).env
    assert env.get("CUDA_DEVICE_MAX_CONNECTIONS") == expected


def test_primus_is_told_its_processes():
    assert launch("primus", "exp.yaml").env == {"GPUS_PER_NODE": "8"}


def test_only_vllms_first_rank_serves():
    served = launch("vllm", "m")
    assert (served.worker_arguments, served.env) == (["--headless"], {"VLLM_HOST_IP": "IP"})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--api-server-count 4", "--headless --api-server-count 0"),
        ("-asc=4", "--headless --api-server-count 0"),
        ("--config may-have-a-count.yaml", "--headless --api-server-count 0"),
        ("-dp 4 --data-parallel-hybrid-lb", ""),
    ],
)
def test_vllms_other_ranks_get_nothing_that_it_refuses_with_headless(options, expected):
    assert shlex.join(launch("vllm", f"m {options}").worker_arguments) == expected


def test_an_sglang_before_1_keeps_its_own_spelling():
    old = replace(TWO, image="lmsysorg/sglang:v0.5.9-cu129")
    command = shlex.join(launch("sglang", "m --dp 4 --enable-dp-attention", old).command)
    assert "--dp 4 --enable-dp-attention --host 0.0.0.0 --port 30000 --tp-size 16" in command


@pytest.mark.parametrize(
    ("name", "command", "complaint"),
    [
        ("torchrun", "--lr 3e-4", "names no program"),
        ("torchrun", "torchrun", "names no program"),
        ("torchrun", "python -m", "names no program"),
        ("torchrun", "''", "names no program"),
        ("torchrun", "torchrun --nproc_per_node=2 train.py", "Leave '--nproc-per-node' out"),
        ("deepspeed", "deepspeed --num_gpus 2 train.py", "Leave '--num_gpus' out"),
        ("accelerate", "--num-processes 2 train.py", "Leave '--num_processes' out"),
        ("vllm", "vllm serve", "must begin with a model"),
        ("vllm", "python serve.py", "must begin with a model"),
        ("vllm", "m -tp 3", "multiply to 3, which does not divide the job's 16"),
        ("vllm", "m -tp 0", "whole number above 0, not '0'"),
        ("vllm", "m -tp 8 -pp 2 -pcp 2", "multiply to 32, which cannot be spread evenly over 2 × 8"),
        ("vllm", "m --distributed-executor-backend ray", "ray on several nodes"),
        ("vllm", "m --grpc-port 9000", "--grpc-port on several nodes"),
        ("vllm", "m -dpe", "multiple of the job's 2 nodes"),
        ("sglang", "m --dp-size 2", "use --attn-dp-size 2"),
        ("sglang", "m --tp 8 --dp 2", "use --attn-dp-size 2"),
        ("sglang", "m --tp 1", "cannot be spread evenly"),
        ("sglang", "m --nnodes 4", "Leave '--nnodes' out"),
    ],
)
def test_a_command_that_cannot_work_is_refused(name, command, complaint):
    with pytest.raises(Refusal, match=complaint):
        launch(name, command)


DOLLARS = st.sampled_from(["$$", "$$$a", "${local_rank}", "a$local_rank$"])
WORDS = (
    DOLLARS
    | st.sampled_from(["", "--", "-m", "--n", "-tp", "--nnodes", "python", "x.py", "$(X)", "²"])
    | st.text()
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(WORDS, max_size=5))
def test_the_programs_arguments_stay_as_typed(arguments):
    for name in ("plain", "torchrun", "deepspeed", "accelerate", "megatron", "torchtitan"):
        command = BUILT_IN[name](TWO, ["train.py", *arguments]).command
        passed = command[command.index("train.py") + 1 :]
        if name not in ("plain", "deepspeed"):  # what torchrun does to them
            passed = [Template(word).safe_substitute(local_rank=0) for word in passed]
        assert list(passed) == arguments


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(WORDS, min_size=1, max_size=4))
def test_any_command_is_rendered_or_refused(command):
    for launcher in BUILT_IN.values():
        with suppress(Refusal):
            assert launcher(TWO, command).command


def test_every_launcher_describes_itself_in_a_line():
    assert all(launcher.__doc__.splitlines()[0].endswith(".") for launcher in BUILT_IN.values())
