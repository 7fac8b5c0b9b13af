"""One launch of a job: an Indexed Job and, for several nodes, the objects that let its ranks meet."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.containers import SIDECAR
from devpod_spawner.core.errors import about
from devpod_spawner.core.jobs.command import with_job_values, with_values
from devpod_spawner.core.launchers import Launcher
from devpod_spawner.core.manifests.jobs.interactive import link_policies, owned_by
from devpod_spawner.core.manifests.jobs.slurm import add_slurm, is_slurm
from devpod_spawner.core.manifests.jobs.template import GRACE_WITH_SENDING, JobTemplate
from devpod_spawner.core.manifests.parts import from_field, literal, manifest, owner_reference, set_env
from devpod_spawner.core.manifests.placement import pinned, set_lease
from devpod_spawner.core.manifests.ranks import Ranks
from devpod_spawner.core.manifests.sidecar import AGENT_PORT, under_agent
from devpod_spawner.core.objects import Obj, labels_of
from devpod_spawner.core.pods.diagnosis import STAGER
from devpod_spawner.core.pods.variables import held_back, is_read_at_start

RANK_ANNOTATION = "batch.kubernetes.io/job-completion-index"

# The hub deletes a Job when it has noted its end. This is for a hub that never comes back.
_KEEP_UNNOTED = timedelta(days=14)


@dataclass(frozen=True)
class JobLaunch:
    """One try at running a job, with all that its manifests are built from."""

    job_id: str
    request: SubmitJob
    template: JobTemplate
    launcher: Launcher
    peer_wait: timedelta
    number: int = 1
    attempt: int = 1
    expires_at: datetime | None = None
    time_left: timedelta | None = None
    """Of its time limit, as this launch begins."""
    backstop: int | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    collector_ticket: str = ""
    srun_key: str = field(default="", repr=False)
    service_domain: str = ""
    submitted_at: datetime | None = None
    output_id: str | None = None
    """The id that its output folder is named after, if not its own."""
    upstream: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return names.launch(self.job_id, self.number)

    @property
    def labels(self) -> dict[str, str]:
        return {names.JOB: self.job_id, names.LAUNCH: self.name}

    @property
    def ranks(self) -> Ranks:
        request, template = self.request, self.template
        hardware = (request.nodes, template.gpus, template.gpu_type, template.vendor)
        host = f"{self.name}-{{rank}}"  # as an Indexed Job names its pods' hosts
        return Ranks(self.name, names.LAUNCH, host, *hardware, request.nproc_per_node, request.master_port)


def rank_of(pod: Obj) -> int:
    return int(pod["metadata"]["annotations"][RANK_ANNOTATION])


def output_dir(template: JobTemplate, job_id: str) -> str | None:
    return f"{template.outputs}/{names.output_folder(job_id)}" if template.outputs else None


def job_manifest(
    launch: JobLaunch,
    nodes: Sequence[str] = (),
    tolerations: Sequence[Obj] = (),
    node_selector: Mapping[str, str] | None = None,
) -> Obj:
    request = launch.request
    pod = pinned(launch.template.pod, *nodes, tolerations=tolerations, node_selector=node_selector)
    pod["metadata"]["labels"] |= launch.labels
    pod["metadata"].setdefault("annotations", {}).update(names.DO_NOT_EVICT)
    if request.preemptible:
        pod["metadata"]["labels"][names.PREEMPTIBLE] = "true"
    if is_slurm(request):
        domain = (
            f"{launch.name}.{launch.service_domain}" if request.nodes > 1 and launch.service_domain else None
        )
        add_slurm(pod["spec"], request, launch.srun_key, domain)
    _set_command(pod["spec"], launch)
    # On the pods, not the Job: that one's deadline deletes them.
    set_lease(pod, launch.expires_at, launch.backstop)
    if request.nodes > 1:
        launch.ranks.place(pod, only={names.KIND: "job"})
    ours = {key: value for key, value in labels_of(pod).items() if key.startswith("devpod-spawner.io/")}
    spec = {
        "completionMode": "Indexed",
        "completions": request.nodes,
        "parallelism": request.nodes,
        # Never replace one rank, and leave the others for the hub to stop: it restarts them all together.
        "backoffLimitPerIndex": 0,
        "ttlSecondsAfterFinished": int(_KEEP_UNNOTED.total_seconds()),
        "template": pod,
    }
    metadata = {"name": launch.name, "labels": names.MANAGED_BY | ours} | owned_by(launch.template.holder)
    return manifest("Job", metadata, spec)


def _set_command(spec: Obj, launch: JobLaunch) -> None:
    request, template, main = launch.request, launch.template, spec["containers"][0]
    ranks, group = launch.ranks, launch.ranks.group(main["image"])
    facts = ranks.variables() | _facts(launch, main)
    request = with_values(request, launch.upstream) if launch.upstream else request
    users = request.env
    if template.expands_variables:
        request = with_job_values(
            request, facts | {"NODE_RANK": group.node_rank, "DEVPOD_GPUS": str(template.gpus)}
        )
        users = held_back(request.env)
    with about("command"):
        started = launch.launcher(group, list(request.command))
    main["args"] = under_agent("job", [_with_pod_facts(each) for each in started.command])

    if started.worker_arguments:
        facts["DEVPOD_WORKER_ARGS"] = json.dumps(list(started.worker_arguments))
    defaults = ranks.defaults(main, _grace_seconds(template), started.env)
    ours = {each["name"]: each for each in spec["initContainers"]}
    for_stager = {name: value for name, value in request.env.items() if not is_read_at_start(name)}
    for container, variables in (
        (main, defaults | users | facts),
        (ours[SIDECAR], facts),
        (ours.get(STAGER, {}), for_stager | facts),
    ):
        container["env"] = [
            from_field("NODE_RANK", f"metadata.annotations['{RANK_ANNOTATION}']"),
            from_field("DEVPOD_POD_IP", "status.podIP"),
            *({"name": name, "value": _with_pod_facts(value)} for name, value in variables.items()),
            *(each for each in container.get("env", []) if each["name"] not in variables),
        ]


def _with_pod_facts(text: str) -> str:
    """Escape a text, and turn a launcher's stand-ins into references that Kubernetes fills in."""
    # Every dollar is doubled: one just before a stand-in would otherwise escape it.
    return re.sub("\0(\\w+)\0", r"$(\1)", text.replace("$", "$$")) if "\0" in text else literal(text)


def _facts(launch: JobLaunch, main: Obj) -> dict[str, str]:
    code, submitted_at = launch.request.snapshot, None if launch.template.interactive else launch.submitted_at
    facts = {
        "DEVPOD_JOB_ID": launch.job_id,
        "DEVPOD_ATTEMPT": launch.attempt,
        "DEVPOD_TIME_LIMIT": int(launch.time_left.total_seconds()) if launch.time_left else None,
        "SLURM_JOB_END_TIME": int(end.timestamp())
        if (end := launch.expires_at) and is_slurm(launch.request)
        else None,
        "DEVPOD_GRACE": _grace_seconds(launch.template),
        "DEVPOD_PEER_WAIT": int(launch.peer_wait.total_seconds()),
        "DEVPOD_OUTPUT_DIR": output_dir(launch.template, launch.output_id or launch.job_id),
        "DEVPOD_OUTPUT_ID": launch.output_id,
        "DEVPOD_UPSTREAM": json.dumps(dict(launch.upstream)) if launch.upstream else None,
        "DEVPOD_SNAPSHOT": code.digest if code else None,
        "DEVPOD_WORKDIR": None if code else launch.request.workdir or main["workingDir"],
        "DEVPOD_SUBMITTED_AT": submitted_at.timestamp() if submitted_at and not code else None,
        "DEVPOD_PARAMETERS": json.dumps(dict(launch.parameters)) if launch.parameters else None,
    }
    if launch.template.collector:
        facts["DEVPOD_COLLECTOR"] = f"http://collector.{launch.name}:{AGENT_PORT}/"
        facts["DEVPOD_COLLECTOR_TICKET"] = launch.collector_ticket
    return {name: str(value) for name, value in facts.items() if value is not None}


def _grace_seconds(template: JobTemplate) -> int:
    """What the user's processes get of the pod's grace period."""
    whole: int = template.pod["spec"]["terminationGracePeriodSeconds"]
    return max(1, int(whole / GRACE_WITH_SENDING)) if template.collector else whole


def companions(launch: JobLaunch, job: Obj, collector_node: str | None = None) -> list[Obj]:
    """A launch's Service, NetworkPolicy and collector. The Job owns them, so they come after it and go with it."""
    if holder := launch.template.holder:
        return link_policies(holder, job)
    if launch.request.nodes == 1:
        return []
    metadata = {"name": launch.name, "labels": labels_of(job), **owner_reference("Job", job)}
    made = launch.ranks.network(metadata)
    if launch.template.collector:
        collector = pinned(launch.template.collector, collector_node)
        labels = labels_of(collector) | launch.labels
        collector["metadata"] |= metadata | {"name": f"{launch.name}-collector", "labels": labels}
        collector["metadata"]["annotations"] |= names.DO_NOT_EVICT  # an earlier release's template lacks it
        collector["spec"] |= {"hostname": "collector", "subdomain": launch.name, "restartPolicy": "OnFailure"}
        # Its ticket is signed before it exists, so it goes by the launch's name.
        set_env(
            collector["spec"]["containers"][0], {"DEVPOD_POD_UID": launch.name, "DEVPOD_IDLE_SECONDS": "0"}
        )
        made.append(collector)
    return [copy.deepcopy(each) for each in made]
