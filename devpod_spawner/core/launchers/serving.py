"""Launchers that spread one model server over the job's GPUs. It answers on rank 0 and never finishes."""

import re
from collections.abc import Sequence
from math import gcd

from devpod_spawner.core.errors import quoted
from devpod_spawner.core.launchers.commands import (
    bad_command,
    given,
    has,
    is_option,
    python_module,
    refuse_layout_flags,
    without_prefix,
)
from devpod_spawner.core.launchers.contract import Group, Launch

_VLLM_TENSOR = ("--tensor-parallel-size", "-tp")
_VLLM_PIPELINE = ("--pipeline-parallel-size", "-pp")
_VLLM_REPLICAS = ("--data-parallel-size", "-dp")
_VLLM_PREFILL = ("--prefill-context-parallel-size", "-pcp")
_VLLM_SERVERS_ON_EACH_NODE = (
    *("--data-parallel-hybrid-lb", "-dph", "--data-parallel-external-lb", "-dpe"),
    *("--data-parallel-multi-port-external-lb", "-dpm"),
)
# These differ from node to node, or cannot go with --headless.
_VLLM_ONE_NODE_ONLY = (
    *("--data-parallel-rank", "-dpn", "--data-parallel-start-rank", "-dpr"),
    *("--grpc", "--grpc-port"),
)
_VLLM_BACKENDS = (("--distributed-executor-backend",), ("--data-parallel-backend", "-dpb"))

_SGLANG_TENSOR = ("--tp-size", "--tp", "--tensor-parallel-size")
_SGLANG_PIPELINE = ("--pp-size", "--pp", "--pipeline-parallel-size")
_SGLANG_REPLICAS = ("--dp-size", "--dp", "--data-parallel-size")
_OLD_DP_ATTENTION = "--enable-dp-attention"
_SGLANG_BEFORE_1 = re.compile(r"sglang[^/:]*:v?0\.")


def vllm(group: Group, command: Sequence[str]) -> Launch:
    """Serves a model with vLLM on port 8000 of rank 0. The command is the model, then any options."""
    words = _model_and_options(without_prefix(command, ["vllm", "serve"], ["serve"]))
    layout = {
        "--nnodes": str(group.nodes),
        "--node-rank": group.node_rank,
        "--master-addr": group.master_addr,
        "--master-port": str(group.master_port),
    }
    refuse_layout_flags(words, (*layout, "-n", "-r", "--headless"))
    served = ["vllm", "serve", *words, *_vllm_sizes(group, words)]
    if group.nodes == 1:
        return Launch(served)
    _check_vllm_across_nodes(words)
    served += [word for option in layout.items() for word in option]
    return Launch(served, {"VLLM_HOST_IP": group.pod_ip}, _vllm_worker_arguments(group, words))


def sglang(group: Group, command: Sequence[str]) -> Launch:
    """Serves a model with SGLang on port 30000 of rank 0. The command is the model, then any options."""
    words = _model_and_options(
        without_prefix(command, ["sglang", "serve"], *python_module("sglang.launch_server"))
    )
    if not is_option(words[0]):
        words = ["--model-path", *words]
    layout = {
        "--nnodes": str(group.nodes),
        "--node-rank": group.node_rank,
        "--dist-init-addr": f"{group.master_addr}:{group.master_port}",
    }
    refuse_layout_flags(words, (*layout, "--nccl-init-addr"))
    if _OLD_DP_ATTENTION in words and not _SGLANG_BEFORE_1.search(group.image):
        words = _with_attention_size(words)
    defaults = {"--host": "0.0.0.0", "--port": "30000"} | _sglang_sizes(group, words)
    if has(words, "--config"):  # flags would win over the user's file
        defaults = {}
    added = {flag: value for flag, value in defaults.items() if not has(words, flag)}
    if group.nodes > 1:
        added.update(layout)
    flags = [word for option in added.items() for word in option]
    return Launch(["python3", "-m", "sglang.launch_server", *words, *flags])


def _vllm_sizes(group: Group, words: Sequence[str]) -> list[str]:
    """Flags for the sizes that the user left open: tensor parallelism within a node, and a pipeline across nodes."""
    if has(words, "--config"):  # flags would win over the user's file
        return []
    tensor, pipeline = _VLLM_TENSOR, _VLLM_PIPELINE
    ways = _size(words, *tensor) * _size(words, *pipeline)
    ways *= _size(words, *_VLLM_REPLICAS) * _size(words, *_VLLM_PREFILL)
    if has(words, *tensor) and has(words, *pipeline):
        _check_spread(group, ways)
        return []
    left = _share(group, ways)
    if has(words, *tensor):
        return [pipeline[0], str(left)]
    if has(words, *pipeline):
        return [tensor[0], str(left)]
    within_a_node = gcd(left, group.nproc_per_node)
    return [tensor[0], str(within_a_node), pipeline[0], str(left // within_a_node)]


def _check_vllm_across_nodes(words: Sequence[str]) -> None:
    unusable = [flag for flag in _VLLM_ONE_NODE_ONLY if has(words, flag)]
    unusable += [f"{flags[0]} ray" for flags in _VLLM_BACKENDS if given(words, *flags) == "ray"]
    if unusable:
        raise bad_command(
            f"This launcher cannot run vLLM with {unusable[0]} on several nodes. "
            "Leave it out, or use the plain launcher."
        )


def _vllm_worker_arguments(group: Group, words: Sequence[str]) -> list[str]:
    if has(words, *_VLLM_SERVERS_ON_EACH_NODE):
        if _size(words, *_VLLM_REPLICAS) % group.nodes and not has(words, "--config"):
            raise bad_command(
                "With a load balancer outside vLLM each node serves replicas of its own, so "
                f"--data-parallel-size must be a multiple of the job's {group.nodes} nodes."
            )
        return []
    # vLLM refuses to be headless with a count of API servers. The last value wins, also over a file's.
    may_count = has(words, "--api-server-count", "-asc", "--config")
    return ["--headless", "--api-server-count", "0"] if may_count else ["--headless"]


def _with_attention_size(words: Sequence[str]) -> list[str]:
    """Rewrite `--dp-size N --enable-dp-attention` as SGLang 1.0's `--attn-dp-size N`."""
    parts = (word.partition("=") for word in words if word != _OLD_DP_ATTENTION)
    return [
        ("--attn-dp-size" if name in _SGLANG_REPLICAS else name) + eq + value for name, eq, value in parts
    ]


def _sglang_sizes(group: Group, words: Sequence[str]) -> dict[str, str]:
    # The replicas of attention share the tensor-parallel GPUs.
    replicas = 1 if _OLD_DP_ATTENTION in words else _size(words, *_SGLANG_REPLICAS)
    if replicas > 1 and group.nodes > 1:
        raise bad_command(
            "SGLang runs the replicas of --dp-size on one node only. Across nodes, use --attn-dp-size "
            f"{replicas}, or submit a job for each replica."
        )
    ways = _size(words, *_SGLANG_PIPELINE) * replicas
    if not has(words, *_SGLANG_TENSOR):
        return {"--tp-size": str(_share(group, ways))}
    if not has(words, "--config"):
        _check_spread(group, ways * _size(words, *_SGLANG_TENSOR))
    return {}


def _model_and_options(words: list[str]) -> list[str]:
    if not words or not words[0] or words[0].endswith(".py") or words[0] in ("python", "python3"):
        raise bad_command(
            "The command must begin with a model to serve, such as Qwen/Qwen3-8B. "
            "To run a script of your own, use the plain launcher."
        )
    return words


def _size(words: Sequence[str], *flags: str) -> int:
    value = given(words, *flags)
    if value is None:
        return 1
    if not (value.isdecimal() and len(value) < 9 and int(value)):
        raise bad_command(f"{flags[0]} takes a whole number above 0, not {quoted(value)}.")
    return int(value)


def _share(group: Group, ways: int) -> int:
    if group.world_size % ways:
        raise bad_command(
            f"The command's parallel sizes multiply to {ways}, which does not divide the job's "
            f"{group.world_size} processes. Change them, or the job's GPUs or nodes."
        )
    return group.world_size // ways


def _check_spread(group: Group, ways: int) -> None:
    """Refuse sizes that do not spread evenly over the nodes. A user who gives them all may leave GPUs unused."""
    if ways % group.nodes or 0 < group.gpus_per_node < ways // group.nodes:
        raise bad_command(
            f"The command's parallel sizes multiply to {ways}, which cannot be spread evenly over "
            f"{group.nodes} × {group.gpus_per_node} GPUs. Change them, or the job's GPUs or nodes."
        )
