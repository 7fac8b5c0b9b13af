"""madengine's Kubernetes configs. Every key is honoured, or reported with the reason why not."""

import shlex
from typing import Any

from .job_file import GpuNeed, JobFile
from .keys import JOB_SCHEMA
from .schema import Reader, did_you_mean
from .tree import Node, Problem

_TELLTALE_KEYS = {"k8s", "kubernetes", "distributed", "gpu_vendor", "guest_os", "deploy", "slurm"}
_SECTIONS = {
    "context",
    "k8s",
    "k8s.secrets",
    "distributed",
    "distributed.primus",
    "distributed.sglang_disagg",
}
_RESOURCES = {"amd": "amd.com/gpu", "nvidia": "nvidia.com/gpu"}
_AS_OURS = {
    "k8s.memory": "memory",
    "k8s.memory_limit": "memory_limit",
    "k8s.cpu": "cpu",
    "k8s.cpu_limit": "cpu_limit",
    "k8s.image_pull_policy": "image_pull_policy",
    "k8s.backoff_limit": "retries",
    "k8s.node_selector": "node_selector",
    "distributed.launcher": "launcher",
    "distributed.nnodes": "nodes",
    "distributed.nproc_per_node": "nproc_per_node",
    "distributed.master_port": "master_port",
}
_VARIABLES = ("context.env_vars", "docker_env_vars", "env_vars")  # the last wins
_HUB_CHOOSES = "the hub chooses the cluster and the namespace."
_OPERATORS_DISKS = "the operator sets the class and size of your disks, which are kept between jobs."
_SECRETS = "keep variables and registry logins with `devpodctl secret set`."
_REASONS = {
    "guest_os": "the image decides the operating system.",
    "debug": "--dry-run shows the manifests.",
    "tools": "put the profiler in the command, and add --profiling.",
    "context.pre_scripts": "put them in the command, or in a script that it runs.",
    "k8s.kubeconfig": _HUB_CHOOSES,
    "k8s.context": _HUB_CHOOSES,
    "k8s.namespace": _HUB_CHOOSES,
    "k8s.output_dir": "--dry-run shows the manifests.",
    "k8s.ttl_seconds_after_finished": "the hub cleans up finished jobs, and keeps their history.",
    "k8s.allow_privileged_profiling": "no job is privileged; --profiling gives what profilers need.",
    "k8s.host_ipc": "jobs get a /dev/shm of their own, sized from their memory.",
    "k8s.recreate_shared_data_pvc": "a job never deletes data.",
    "k8s.results_pvc": "results go to $DEVPOD_OUTPUT_DIR, on your outputs disk.",
    "k8s.results_layout": "results go to $DEVPOD_OUTPUT_DIR; --scratch gives each pod a disk of its own.",
    "k8s.data_layout": "data is staged once on your data disk; see --data.",
    "k8s.results_storage_size": _OPERATORS_DISKS,
    "k8s.data_storage_size": _OPERATORS_DISKS,
    "k8s.storage_class": _OPERATORS_DISKS,
    "k8s.local_path_storage_class": _OPERATORS_DISKS,
    "k8s.nfs_storage_class": _OPERATORS_DISKS,
    "k8s.data_storage_class": _OPERATORS_DISKS,
    "k8s.single_node_results_storage_class": _OPERATORS_DISKS,
    "k8s.multi_node_results_storage_class": _OPERATORS_DISKS,
    "k8s.secrets.strategy": _SECRETS,
    "k8s.secrets.image_pull_secret_names": _SECRETS,
    "k8s.secrets.runtime_secret_name": _SECRETS,
    "distributed.enabled": "`launcher` and `nnodes` decide whether a job is distributed.",
    "distributed.backend": "your program chooses it, in init_process_group.",
    "distributed.sglang_disagg.prefill_nodes": "there is no launcher for disaggregated serving.",
    "distributed.sglang_disagg.decode_nodes": "there is no launcher for disaggregated serving.",
}
_OTHER_KEYS = ("gpu_vendor", "k8s.gpu_count", "k8s.gpu_resource_name", "k8s.tolerations", "k8s.data_pvc")
_TEXT: dict[str, Any] = {}


def is_config(entries: dict[str, Node]) -> bool:
    has_only_variables = bool(entries.keys() & set(_VARIABLES)) and "command" not in entries
    return has_only_variables or bool(entries.keys() & _TELLTALE_KEYS)


class Importer:
    """Turns a config into a JobFile. Each step takes its keys out of `_unused`, and the rest are reported."""

    def __init__(self, job: JobFile) -> None:
        self._job = job
        self._reader = Reader()
        self._unused: dict[str, Node] = {}
        self._ours: dict[str, Any] = JOB_SCHEMA["properties"]

    def read(self, entries: dict[str, Node]) -> None:
        self._flatten(entries, "")
        self._target()
        for key, option in _AS_OURS.items():
            if node := self._unused.pop(key, None):
                self._set(option, self._reader.read(node, self._ours[option], key), node)
        self._gpus()
        self._launcher()
        self._variables()
        self._tolerations()
        self._disks()
        self._limits()
        # madengine's configs hold no command, image or data, so ours may be written beside them.
        own = {
            key: self._unused.pop(key) for key in list(self._unused) if key.replace("-", "_") in self._ours
        }
        reader = Reader()
        self._job.options |= reader.read(Node(own, 1), JOB_SCHEMA, "")
        self._job.lines |= reader.lines
        self._report_the_rest()

    def _flatten(self, entries: dict[str, Node], prefix: str) -> None:
        for name, node in entries.items():
            key = "k8s" if prefix + name == "kubernetes" else prefix + name
            if name.startswith("_") or node.is_null:
                continue
            if key in _SECTIONS:
                if not isinstance(node.value, dict):
                    raise Problem(node.line, "Expected keys with values.", key)
                self._flatten(node.value, f"{key}.")
            elif key in self._unused:
                raise Problem(
                    node.line, f"It is already set on line {self._unused[key].line}. Keep one.", key
                )
            else:
                self._unused[key] = _without_comments(node)

    def _take(self, key: str, schema: dict[str, Any] = _TEXT) -> Any:
        node = self._unused.pop(key, None)
        return self._reader.read(node, schema, key) if node else None

    def _line(self, key: str) -> int:
        return self._reader.lines.get(key, 1)

    def _set(self, option: str, value: object, node: Node) -> None:
        self._job.options[option], self._job.lines[option] = value, node.line

    def _target(self) -> None:
        if slurm := self._unused.get("slurm"):
            raise Problem(slurm.line, "This config is for Slurm. Use one with a `k8s` section.", "slurm")
        if (self._take("deploy") or "k8s").lower() not in ("k8s", "kubernetes"):
            raise Problem(self._line("deploy"), "Only `k8s` can run here.", "deploy")

    def _gpus(self) -> None:
        vendor = self._take("gpu_vendor", {"enum": ["AMD", "NVIDIA"]})
        resource = self._take("k8s.gpu_resource_name") or (vendor and _RESOURCES[vendor.lower()])
        count = self._take("k8s.gpu_count", {"type": "integer", "examples": [2]})
        if count is None:
            count = self._job.options.get("nproc_per_node", 1)
            if count > 1:
                line = self._job.lines["nproc_per_node"]
                self._job.note(line, "k8s.gpu_count", f"Not set, so it is {count}: one for each process.")
        self._job.gpu_need = GpuNeed(count, resource, self._line("gpu_vendor"))
        self._job.lines["gpu"] = self._line("k8s.gpu_count")

    def _launcher(self) -> None:
        options, need = self._job.options, self._job.gpu_need
        launcher = options.get("launcher", "").lower()
        if launcher.replace("_", "-") == "sglang-disagg":
            message = "There is no launcher for disaggregated serving. Use `sglang`."
            raise Problem(self._job.lines["launcher"], message, "distributed.launcher")
        if not launcher and (options.get("nodes", 1) > 1 or (need and need.count > 1)):
            options["launcher"] = "torchrun"
            self._job.note(1, "distributed.launcher", "Not set, so it is torchrun, as in madengine.")
        switch = self._unused.get("distributed.enabled")
        if switch and switch.value == ("true" if "launcher" in options else "false"):
            del self._unused["distributed.enabled"]
        if launcher != "primus":
            return
        if backend := self._take("distributed.primus.backend"):
            options["env"] = {"BACKEND": backend}
        if config := self._take("distributed.primus.config_path"):
            extra = self._take("distributed.primus.cli_extra") or ""
            options["command"] = f"train pretrain --config {shlex.quote(config)} {extra}".strip()
            self._job.lines["command"] = self._line("distributed.primus.cli_extra")

    def _variables(self) -> None:
        variables = self._job.options.setdefault("env", {})
        for key in _VARIABLES:
            for name, value in (self._take(key, self._ours["env"]) or {}).items():
                line = self._line(f"{key}.{name}")
                if variables.get(name, value) != value:
                    self._job.note(line, f"{key}.{name}", "It is also set elsewhere; this value is used.")
                variables[name], self._job.lines[f"env.{name}"] = value, line

    def _tolerations(self) -> None:
        key, schema = "k8s.tolerations", self._ours["tolerations"]
        if not (node := self._unused.pop(key, None)):
            return
        if isinstance(node.value, list):
            kept = []
            for item in node.value:
                if isinstance(item.value, dict) and "key" not in item.value:
                    self._job.note(item.line, key, "Not used: a toleration must name its key.")
                    continue
                if isinstance(item.value, dict) and (seconds := item.value.pop("tolerationSeconds", None)):
                    self._job.note(seconds.line, f"{key}.tolerationSeconds", "Not used: it holds for good.")
                kept.append(item)
            node = Node(kept, node.line)
        self._set("tolerations", self._reader.read(node, schema, key), node)

    def _disks(self) -> None:
        if (node := self._unused.get("k8s.data_pvc")) and (claim := self._take("k8s.data_pvc")):
            self._set("data", [{"name": claim, "claim": claim}], node)
            self._job.note(node.line, "k8s.data_pvc", f"Mounted read-only at /data/{claim}, not at /data.")
        if (node := self._unused.get("k8s.results_layout")) and node.value == "per_pod":
            del self._unused["k8s.results_layout"]
            self._set("scratch", self._take("k8s.results_storage_size") or "10Gi", node)

    def _limits(self) -> None:
        """Raise a limit that is below its request, as it is in many real configs."""
        options = self._job.options
        for request in ("cpu", "memory"):
            limit = f"{request}_limit"
            if _amount(options.get(request, "")) > _amount(options.get(limit, "")) > 0:
                options[limit] = options[request]
                self._job.note(
                    self._job.lines[limit], f"k8s.{limit}", f"Raised to the request, {options[limit]}."
                )

    def _report_the_rest(self) -> None:
        known = [*_AS_OURS, *_REASONS, *_SECTIONS, *_VARIABLES, *_OTHER_KEYS, *self._ours]
        for key, node in self._unused.items():
            reason = _REASONS.get(key) or f"it is not a key that we know. {did_you_mean(key, known)}".strip()
            if key.startswith("distributed.primus."):
                reason = "the primus launcher reads config_path, with cli_extra and backend."
            self._job.note(node.line, key, f"Not used: {reason}")


def _without_comments(node: Node, depth: int = 2) -> Node:
    if depth and isinstance(node.value, dict):
        # A null is a key left out, as in the sections, and no variable with the text "null".
        entries = {key: each for key, each in node.value.items() if not (key.startswith("_") or each.is_null)}
        return Node(entries, node.line)
    if depth and isinstance(node.value, list):
        return Node([_without_comments(item, depth - 1) for item in node.value], node.line)
    return node


def _amount(quantity: str) -> float:
    """A quantity as a number, or 0 if it is unreadable. The hub explains that."""
    units = {"m": 1e-3, "": 1, "M": 1e6, "G": 1e9, "T": 1e12, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
    number = quantity.rstrip("mMGTi")
    try:
        return float(number) * units[quantity[len(number) :]]
    except (ValueError, KeyError):
        return 0
