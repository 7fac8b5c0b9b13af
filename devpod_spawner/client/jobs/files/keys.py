"""The keys of a job file, as the JSON Schema that the client reads files by and the hub publishes."""

from typing import Any

Schema = dict[str, Any]

_TEXT: Schema = {"$ref": "#/$defs/text"}
_TEXTS: Schema = {"type": "object", "additionalProperties": _TEXT}
_WORDS: Schema = {"type": ["array", "string"], "items": _TEXT}
_BOOLEAN: Schema = {"type": "boolean"}


def _key(description: str, example: object, kind: Schema = _TEXT) -> Schema:
    return kind | {"description": description, "examples": [example]}


def _integer(description: str, example: int, least: int, most: int) -> Schema:
    return _key(description, example, {"type": "integer", "minimum": least, "maximum": most})


def _records(description: str, example: object, keys: Schema) -> Schema:
    """Describe a list of mappings with these keys, of which the first is required."""
    record = {"type": "object", "required": [*keys][:1], "additionalProperties": False, "properties": keys}
    return _key(description, [example], {"type": "array", "items": record | {"examples": [example]}})


_DATA = {
    "name": _key("Its folder under /data.", "corpus"),
    "url": _key(
        "s3://bucket/prefix, ssh://user@host:port/path, or https://... with sha256.", "s3://bucket/prefix"
    ),
    "sha256": _TEXT | {"description": "The checksum of an HTTP download."},
    "endpoint": _key(
        "The server of an s3:// address, where it is not Amazon's.", "https://minio.example.org"
    ),
    "claim": _key("Instead of url: a claim that the operator allows.", "imagenet"),
}
_TOLERATION = {
    "key": _TEXT,
    "operator": {"enum": ["Equal", "Exists"]},
    "value": _TEXT,
    "effect": {"enum": ["NoSchedule", "PreferNoSchedule", "NoExecute"]},
}
_JOB = {
    "$schema": _key(
        "This schema's address, for editors.", "https://hub.example.org/hub/devpod/job.schema.json"
    ),
    "command": _key(
        "A list of words, run with no shell, or text as you would type it in one.",
        ["python", "train.py"],
        _WORDS,
    ),
    "name": _key("A label for the list of jobs.", "baseline"),
    "gpu": _key(
        "The GPUs of each node: TYPE, TYPE:COUNT or cpu. Of a100,h100:2 it takes the first to come.", "h100:2"
    ),
    "nodes": _integer("How many nodes.", 2, 1, 512),
    "launcher": _key("How the command is started on each node. See `devpodctl launchers`.", "torchrun"),
    "batch_script": _key(
        "For the launcher slurm: a script's text, which the command `sbatch NAME` runs.", "srun hostname"
    ),
    "nproc_per_node": _integer("Processes on each node. Default: one for each GPU.", 8, 1, 1024),
    "master_port": _integer("Where the ranks meet.", 29500, 1024, 65535),
    "image": _key("A name from `devpodctl images`, or where the hub allows it a reference.", "pytorch"),
    "profile": _key(
        "One of the hub's profiles, if it has any. Default: the last one of the dev pod.", "large"
    ),
    "profile_options": _key("A choice for each of some of the profile's options.", {"zone": "a"}, _TEXTS),
    "pod": _key("The dev pod whose image and disks the job takes.", "default"),
    "disk": _key(
        "The job's workspace. Default: the one that the dev pod has now, or else your usual one.", "workspace"
    ),
    "duration": _key("The time limit, over all attempts.", "12h"),
    "for": _key("Another name for `duration`.", "12h"),
    "min_time": _key("Take a shorter time limit, down to this, to start sooner.", "2h"),
    "at": _key(
        "Book the GPUs for this time: in your own zone, or with an offset or a zone's name.",
        "2027-01-12 09:00",
    ),
    "priority": _key("A priority class from `devpodctl usage`.", "deadline"),
    "preemptible": _key(
        "Run beyond quota on idle GPUs, and wait again when a regular request needs them.", True, _BOOLEAN
    ),
    "profiling": _key(
        "Give it what ncu, nsys and rocprof need, on a node set aside for that.", True, _BOOLEAN
    ),
    "grace": _key("The time from SIGTERM to SIGKILL.", "2m"),
    "requeue": _key(
        "Run again, in the same output folder, after a lost node or a preemption. On unless false. "
        "With a number, also that often at the time limit.",
        3,
        {"type": ["boolean", "integer"], "minimum": 0, "maximum": 100},
    ),
    "after": _key("The jobs, or the steps above, that must succeed first.", ["prepare"], _WORDS),
    "after_any": _key("Those that must have ended first, in any way.", ["train"], _WORDS),
    "notify": _key(
        "When to send you a notice: start, end, fail or never. Default: your own default.",
        ["end", "fail"],
        _WORDS,
    ),
    "retries": _integer("How often to restart all ranks after a failure.", 2, 0, 100),
    "env": _key(
        "Variables: a mapping, or a list of NAME=value, where a NAME alone passes on your own value.",
        {"NCCL_DEBUG": "INFO"},
        _TEXTS | {"type": ["object", "array"], "items": _TEXT},
    ),
    "env_file": _key("Files of NAME=value lines. env wins over them.", ".env", _WORDS),
    "python_env": _key(
        "A file that lists packages, the folder of a virtual or conda environment, or none. Default: "
        "the active one in a dev pod, and elsewhere uv.lock, pyproject.toml or requirements.txt.",
        "requirements/train.txt",
    ),
    "setup": _key(
        "Shell text that completes the environment, run once before any GPU is held.",
        "make",
        {"type": "string"},
    ),
    "workdir": _key("Run in this folder on one of your disks, with no snapshot.", "/workspace/project"),
    "snapshot": _key(
        "Freeze the current folder and run in the copy. The default, except in a dev pod.", True, _BOOLEAN
    ),
    "data": _records(
        "Data to stage under /data before the job starts.",
        {"name": "corpus", "url": "s3://bucket/prefix"},
        _DATA,
    ),
    "scratch": _key("The size of a disk for each pod, at /scratch.", "100Gi"),
    "cpu": _key("CPUs for each node. Default: the GPUs' share.", "16"),
    "cpu_limit": _key("The most CPUs that each node may use.", "32"),
    "memory": _key("Memory for each node. Default: the GPUs' share.", "64Gi"),
    "memory_limit": _key("The most memory that each node may use.", "128Gi"),
    "node_selector": _key("Labels that the nodes must have.", {"topology.kubernetes.io/zone": "a"}, _TEXTS),
    "tolerations": _records("Taints to tolerate.", {"key": "spot", "operator": "Exists"}, _TOLERATION),
    "image_pull_policy": {"enum": ["Always", "IfNotPresent", "Never"], "description": "As in Kubernetes."},
    "sweep": _key(
        "Values by parameter: a list, or text such as 0-9. Each combination is a trial, "
        "and {{ name }} in command and env stands for the value.",
        {"lr": ["1e-3", "1e-4"]},
        {"type": "object", "additionalProperties": _WORDS | {"examples": [["1e-3", "1e-4"]]}},
    ),
    "trials": _key(
        "Listed trials. Each is combined with sweep.",
        [{"lr": "1e-3"}, {"lr": "1e-4"}],
        {"type": "array", "items": _TEXTS | {"examples": [{"lr": "1e-3"}]}},
    ),
    "max_parallel": _integer("Trials at once.", 4, 1, 1000),
    "best": _key(
        "The result in results.json that makes a sweep's best trial: min:NAME or max:NAME.", "min:loss"
    ),
    "idempotency_key": _key(
        "A repeated submit with the same key gives the first job back.", "nightly-2030-01-01"
    ),
}
_STEP = {"name": _key("What later steps call it, as in {{ prepare.output_dir }}.", "prepare")} | {
    key: _JOB[key] for key in _JOB if key not in ("$schema", "name", "idempotency_key")
}
_STEPS = _records(
    "A pipeline's jobs. Each comes after the one above, unless it has after or after_any. "
    "The keys beside steps are their defaults.",
    {"name": "prepare", "command": "python prepare.py"},
    _STEP,
)
JOB_SCHEMA: Schema = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "title": "A job for devpodctl run -f",
    "type": "object",
    "additionalProperties": False,
    "patternProperties": {"^(_|x-)": {"description": "Left alone: for comments and YAML anchors."}},
    "examples": [{"gpu": "h100", "command": ["python", "train.py"]}],
    "properties": _JOB | {"steps": _STEPS},
    "$defs": {
        "text": {
            "type": ["string", "number", "boolean", "null"],
            "description": "Taken as typed: 3e-4, no and 010 are not converted.",
        }
    },
}
