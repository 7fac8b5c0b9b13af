"""The API's bodies and queries, declared once for the form, the API and openapi.json."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from devpod_spawner.core.api.results import JobState
from devpod_spawner.core.jobs.command_text import read_command
from devpod_spawner.core.jobs.sweep_text import read_values

_ONE_LINE = r"^[^\x00-\x1f\x7f]*$"

Short = Annotated[str, Field(max_length=255, pattern=_ONE_LINE)]
# In characters. `jobs.command.check_sizes` counts the bytes, once parameters are filled in.
Argument = Annotated[str, Field(max_length=128 * 1024 - 1, pattern=r"^[^\x00]*$")]


WholePath = Annotated[str, Field(max_length=4096, pattern=r"^/[^\x00]*$")]
JobName = Annotated[str, Field(max_length=200, pattern=_ONE_LINE)]
JobIds = Annotated[list[Short], Field(max_length=64)]
IdempotencyKey = Annotated[str, Field(min_length=1, max_length=255, pattern=_ONE_LINE)]

_AT = "Book it for this time, given with its offset: `2027-01-12T09:00+01:00`. Default: as soon as it fits."
_PROFILING = (
    "Give it what ncu, nsys and rocprof need, on a node set aside for that. See `may_profile` of `limits`."
)
_PRIORITY = "A priority class from `limits`. Default: the highest that you get without asking."
_PROFILE = "A slug from `profiles`, if the hub has any."
_PROFILE_OPTIONS = "A choice for each of some of the profile's options."


class Request(BaseModel):
    """The base of JSON bodies: exact types, and no unknown keys."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class PodOptions(Request):
    """The choices for a dev pod that the spawn form and the API share."""

    gpu: Short | None = Field(
        None,
        description="`h100:2`, `h100` for one, or `cpu`. Up to 8 types, as `a100,h100:2` or `a100:4,h100:2`, take "
        "whichever comes first, and the first named of those that are free. Default: `cpu`.",
    )
    nodes: int | None = Field(
        None,
        ge=1,
        description="How many nodes, each with those GPUs, up to `max_pod_nodes` of `limits`. Default: one, "
        "or as last time if `gpu` is too.",
    )
    cpu: Short | None = Field(
        None, description="Cores on each node. Default: the GPUs' share, or as last time if `gpu` is too."
    )
    memory: Short | None = Field(None, description="Such as `64Gi`, with the same default.")
    image: Short | None = Field(
        None,
        description="A name from `images`, or a reference that `images/policy` allows. Default: the default.",
    )
    duration: Short | None = Field(
        None, description="The lease: `90m`, `1h30m`, `0.25h`, `2d`. Default: the operator's, for a GPU pod."
    )
    at: Short | None = Field(None, description=_AT)
    priority: Short | None = Field(None, description=_PRIORITY)
    profiling: bool | None = Field(None, description=_PROFILING)
    disk: Short | None = Field(
        None, description="A named disk from `disks`, as the workspace. Default: `workspace`, your usual one."
    )
    persist: bool | None = Field(
        None, description="`false` gives an empty scratch workspace, which is lost when the pod stops."
    )


class StartPod(PodOptions):
    """Start a dev pod. Where `gpu`, `image` or `profile` is left out, its last choice is used again."""

    name: Short = "default"
    profile: Short | None = Field(None, description=_PROFILE)
    profile_options: dict[Short, Short] | None = Field(None, max_length=32, description=_PROFILE_OPTIONS)
    again: bool = Field(
        False,
        description="Take all that is left out from the pod's `request`: its workspace, lease and booking too.",
    )
    dry_run: bool = Field(False, description="Return the manifests and change nothing.")


class ExtendPod(Request):
    """Give a pod or a job more time."""

    by: Short = Field(description="A duration, such as `2h`.")


class EnterPod(Request):
    """Get a ticket for a dev pod."""

    rank: int = Field(0, ge=0, description="Which node, of a pod that has several.")


class Snapshot(Request):
    """The code snapshot that a job runs in."""

    digest: str = Field(pattern=r"^[0-9a-f]{64}$", description="Names an archive on the user's disks.")
    git_commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    git_dirty: bool = Field(False, description="Whether the folder differed from that commit.")


class PythonEnv(Request):
    """A job's Python environment. With nothing set, it has the image's packages and the dev pod's."""

    file: Annotated[str, Field(min_length=1, max_length=1024, pattern=_ONE_LINE)] | None = Field(
        None,
        description="Build it from this `uv.lock`, `pyproject.toml` or requirements file of the job's code.",
    )
    digest: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = Field(
        None,
        description="Of all the files that list packages. Without it, each snapshot has a build of its own.",
    )
    folder: Annotated[str, Field(max_length=4096, pattern=r"^/[^\x00-\x1f:]*$")] | None = Field(
        None, description="Run in this virtual or conda environment, or build on top of it."
    )


class DataSource(Request):
    """Data for a job to read. It has either `url` or `claim`."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$", description="Its folder under `/data`.")
    url: Annotated[str, Field(max_length=2048, pattern=_ONE_LINE)] | None = Field(
        None, description="`s3://bucket/prefix`, `ssh://user@host:port/path`, or `https://…` with `sha256`."
    )
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    endpoint: Annotated[str, Field(max_length=2048, pattern=_ONE_LINE)] | None = Field(
        None, description="The server of an `s3://` address, where it is not Amazon's."
    )
    claim: Short | None = Field(
        None, description="A claim that the operator allows. It is mounted read-only."
    )


class Toleration(Request):
    """A Kubernetes toleration."""

    key: Short
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Short | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


Parameters = Annotated[dict[Short, Argument], Field(min_length=1, max_length=64)]


def _or_text(schema: dict[str, Any]) -> None:
    """Describe a list that may also come as text."""
    as_list = {key: schema.pop(key) for key in ("type", "items", "minItems", "maxItems")}
    schema["anyOf"] = [as_list, {"type": "string"}]


NotifyWhen = Literal["start", "end", "fail", "never"]
Values = Annotated[list[Argument], Field(min_length=1, max_length=1000, json_schema_extra=_or_text)]


class SubmitJob(Request):
    """Submit a job or a sweep.

    In `command` and in the values of `env`, `{{ name }}` stands for a parameter, `output_dir` or `job_id`.
    """

    command: list[Argument] = Field(
        min_length=1,
        max_length=4096,
        description="A list of words, run with no shell, or text as you would type it in one.",
        json_schema_extra=_or_text,
    )
    gpu: Short | None = Field(None, description="For each node, as for a pod. Default: `cpu`.")
    nodes: int = Field(1, ge=1, le=512)
    launcher: Short = Field("plain", description="A name from `launchers`.")
    batch_script: Argument | None = Field(
        None,
        description="For the launcher `slurm`: a script's text, which the command `sbatch NAME ARGUMENT…` "
        "runs. Its `#SBATCH` lines are the client's to read.",
    )
    nproc_per_node: int | None = Field(None, ge=1, le=1024, description="Default: one for each GPU.")
    master_port: int = Field(29500, ge=1024, le=65535)
    image: Short | None = Field(None, description="Default: the image that `pod` last had.")
    profile: Short | None = Field(None, description=f"{_PROFILE} Default: the one that `pod` last had.")
    profile_options: dict[Short, Short] = Field(
        default_factory=dict, max_length=32, description=_PROFILE_OPTIONS
    )
    duration: Short | None = Field(
        None, description="The time limit, over all attempts. Default: the operator's."
    )
    min_time: Short | None = Field(
        None,
        description="Take a shorter time limit, down to this, to start sooner. The job reads what it got in "
        "`DEVPOD_TIME_LIMIT`. Not for a booking, and a preemptible job has no need of it.",
    )
    at: Short | None = Field(None, description=_AT)
    priority: Short | None = Field(None, description=_PRIORITY)
    preemptible: bool = Field(
        False, description="Run beyond quota on idle GPUs, and wait again when a regular request needs them."
    )
    profiling: bool = Field(False, description=_PROFILING)
    grace: Short | None = Field(
        None, description="The time from SIGTERM to SIGKILL. Default: the operator's."
    )
    requeue: bool = Field(
        True, description="Run again, in the same output folder, after a lost node or a preemption."
    )
    requeues: int = Field(
        0,
        ge=0,
        le=100,
        description="How often to queue it again at its time limit. A number given as `requeue` sets it.",
    )
    notify: list[NotifyWhen] | None = Field(
        None,
        min_length=1,
        max_length=16,
        description="When to send you a notice, also as text with commas. Default: your own default.",
    )
    retries: int = Field(0, ge=0, le=100, description="How often to restart all ranks after a failure.")
    after: JobIds = Field(
        default_factory=list,
        description="Wait until these jobs have succeeded, and be cancelled if one does not.",
    )
    after_any: JobIds = Field(default_factory=list, description="Wait until these have ended, in any way.")
    name: JobName | None = None
    env: dict[Short, Argument] = Field(default_factory=dict, max_length=256)
    workdir: WholePath | None = Field(
        None, description="A folder on one of the disks. Default: the snapshot, or else the workspace."
    )
    snapshot: Snapshot | None = Field(None, description="Frozen code to run in. The client uploads it first.")
    python_env: PythonEnv | None = None
    setup: Annotated[str, Field(max_length=16 * 1024, pattern=r"^[^\x00]*$")] | None = Field(
        None, description="Shell text that completes the environment. It runs once, before any GPU is held."
    )
    data: list[DataSource] = Field(default_factory=list, max_length=32)
    scratch: Short | None = Field(
        None,
        description="The size of a disk for each pod, at `/scratch`. On several nodes it also stands in "
        "for disks that they cannot share, and the outputs are collected at the end.",
    )
    cpu: Short | None = Field(None, description="For each node. Default: the GPUs' share.")
    cpu_limit: Short | None = None
    memory: Short | None = Field(None, description="For each node. Default: the GPUs' share.")
    memory_limit: Short | None = Field(None, description="Default: `memory`.")
    node_selector: dict[Short, Short] = Field(default_factory=dict, max_length=32)
    tolerations: list[Toleration] = Field(default_factory=list, max_length=32)
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    sweep: dict[Short, Values] = Field(
        default_factory=dict,
        max_length=64,
        description="Values by parameter: a list, or text such as `1e-3,1e-4` or `0-9`. Each combination is a trial.",
    )
    trials: list[Parameters] = Field(
        default_factory=list, max_length=1000, description="Listed trials. Each is combined with `sweep`."
    )
    max_parallel: int | None = Field(
        None, ge=1, le=1000, description="Trials at once. Default: all that fit."
    )
    best: Short | None = Field(
        None, description="The result that makes a sweep's best trial: `min:loss` or `max:accuracy`."
    )
    pod: Short | None = Field(
        None, description="The dev pod, running or not, whose image and disks it takes. Default: `default`."
    )
    disk: Short | None = Field(
        None, description="Its workspace. Default: the one that `pod` has now, or else your usual one."
    )
    idempotency_key: IdempotencyKey | None = Field(
        None, description="A repeat with the same key gets the first job back."
    )
    dry_run: bool = Field(False, description="Return the manifests and change nothing.")

    @field_validator("notify", mode="before")
    @classmethod
    def _read_notify(cls, given: Any) -> Any:
        texts = [given] if isinstance(given, str) else given
        if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
            return given
        wanted = list(dict.fromkeys(",".join(texts).lower().replace(",", " ").split()))
        if "never" in wanted and len(wanted) > 1:
            raise ValueError("never cannot go with start, end or fail")
        return wanted

    @model_validator(mode="before")
    @classmethod
    def _read_text(cls, given: Any) -> Any:
        """Parse a command or a sweep given as text. The hub does it, so it means the same from every client."""
        if not isinstance(given, dict):
            return given
        given = dict(given)
        if type(times := given.get("requeue")) is int:
            given |= {"requeue": True, "requeues": times}
        if isinstance(text := given.get("command"), str):
            names = env if isinstance(env := given.get("env"), dict) else ()
            given["command"] = read_command(text, str(given.get("launcher", "plain")), names)
        if isinstance(sweep := given.get("sweep"), dict) and len(sweep) <= 64:
            given["sweep"] = {
                name: read_values(name, values) if isinstance(values, str) else values
                for name, values in sweep.items()
            }
        return given


class RerunJob(Request):
    """Submit a job or a sweep again, or a pipeline from its failed steps."""

    resume: bool = Field(False, description="Go on in the same output folder.")
    failed: bool = Field(False, description="Repeat only the trials that did not succeed.")
    changes: dict[str, Any] = Field(
        default_factory=dict,
        description="Fields of a submit, laid over the job's as flags are over a job file.",
    )
    replace: bool = Field(
        False, description="Each of `changes` takes the place of the whole field, and null gives its default."
    )
    profile: Short | None = Field(None, description=f"{_PROFILE} Default: the job's.")
    profile_options: dict[Short, Short] = Field(
        default_factory=dict, max_length=32, description=_PROFILE_OPTIONS
    )
    idempotency_key: IdempotencyKey | None = None
    dry_run: bool = Field(False, description="Return the manifests and change nothing.")


class EnterJob(Request):
    """Get a ticket for a running job."""

    rank: int = Field(0, ge=0, description="The node's rank.")


class SetVariable(Request):
    """Store a secret variable."""

    value: str = Field(pattern=r"^[^\x00]*$", description="Up to 64 KiB, as UTF-8.")


class SetRegistry(Request):
    """Store a login for an image registry."""

    username: Annotated[str, Field(min_length=1, max_length=255, pattern=_ONE_LINE)]
    password: Annotated[str, Field(min_length=1, max_length=16 * 1024, pattern=r"^[^\x00]*$")]

    @field_validator("password")
    @classmethod
    def _fits(cls, password: str) -> str:
        if len(password.encode()) > 16 * 1024:
            raise ValueError("it may be 16 KiB, as UTF-8")
        return password


class AddKey(Request):
    """Register an SSH public key."""

    key: str = Field(max_length=16 * 1024, description="One OpenSSH public key.")
    title: Annotated[str, Field(max_length=200, pattern=_ONE_LINE)] | None = None


class BeginLogin(Request):
    """Begin a login that is approved in a browser."""

    device: Annotated[str, Field(max_length=100, pattern=_ONE_LINE)] = Field(
        "", description="The machine's name, shown to the user who approves."
    )
    admin: bool = Field(False, description="Ask for the approver's admin rights too, for 8 hours at most.")


class FinishLogin(Request):
    """Collect the token of an approved login."""

    device_code: Short


class Query(BaseModel):
    """The base of query strings: no unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class ListJobs(Query):
    """The filters of the list of jobs."""

    limit: int = Field(100, ge=1, le=10_000)
    state: JobState | Literal["active"] | None = None
    search: Short | None = Field(
        None, description="Words from the id, the name and the command, or a trial's id."
    )
    interactive: bool = Field(False, description="List GPU kernels and shells, in place of batch jobs.")
    gpu_type: Short | None = None


class ListQueue(Query):
    """The length of the list of waiting requests."""

    limit: int = Field(200, ge=1, le=10_000)


class ListNotices(Query):
    """The length of the list of notices."""

    limit: int = Field(50, ge=1, le=1000)


class WithWorkspace(Query):
    """The workspace and profile that limit which nodes count."""

    disk: Short | None = Field(None, description="Count only the nodes that can mount this named workspace.")
    persist: bool = Field(True, description="`false` is for a scratch workspace, which any node can give.")
    profile: Short | None = Field(
        None, description="Count only this profile's nodes. Default: your last one."
    )
    profile_options: Annotated[str, Field(max_length=4096)] = Field(
        "", description="Choices of its options, encoded as a query is: `size=large&zone=a`."
    )


class ListGpus(WithWorkspace):
    """The choices that free GPUs are counted for."""

    image: Short | None = Field(None, description="Count only the nodes that this image runs on.")
    kind: Literal["pod", "job"] = Field(
        "pod", description="Whose usual time and quotas the sizes are held to."
    )


class StopPod(Query):
    """The condition for stopping a dev pod."""

    if_waiting: bool = Field(False, description="Refuse if it has left the queue and started.")


class ForecastStart(WithWorkspace):
    """The dev pod whose start is forecast."""

    gpu: Short = Field(description="As for a pod: `h100:2`.")
    at: Short | None = Field(None, description="A time to book. One that cannot be had is refused.")
    nodes: int = Field(1, ge=1)
    cpu: Short | None = None
    memory: Short | None = None
    image: Short | None = None
    duration: Short | None = None
    priority: Short | None = None
    profiling: bool = False


class LogQuery(Query):
    """Which part of a job's logs to read."""

    follow: bool = Field(False, description="Go on until the job has ended.")
    rank: int | None = Field(None, ge=0, description="Only this node. Default: all, merged.")
    attempt: int | None = Field(None, ge=1, description="Only this attempt. Default: all, in order.")
    tail: int | None = Field(
        None, ge=0, description="Start this many bytes before the present end of each log."
    )


class ReadLog(LogQuery):
    """Read a log as text."""

    offset: int = Field(0, ge=0, description="Bytes to skip. Needs a single rank and attempt.")


class StreamLog(LogQuery):
    """Read logs as records, which can be resumed."""

    cursor: str = Field(
        "",
        max_length=16 * 1024,
        pattern=r"^(\d{1,4}\.\d{1,4}:\d{1,15},?)*$",
        description="`ATTEMPT.RANK:OFFSET,…`: where to go on. Attempts before the last one named are left out.",
    )
