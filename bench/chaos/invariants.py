"""What must hold, judged from values alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from bench.chaos.records import (
    ACTIVE,
    IDLE_POD,
    Account,
    Copy,
    Journal,
    SeenPod,
    Start,
    Submit,
    Survey,
    seconds,
)
from devpod_spawner.control.jobs.restored import ENDED_SECRET
from devpod_spawner.control.users.access import ACCESS_SECRETS
from devpod_spawner.core import names
from devpod_spawner.core.api.results import backup
from devpod_spawner.core.objects import Obj, annotations_of, labels_of, name_of
from devpod_spawner.core.storage.copies import MOST_ATTEMPTS
from devpod_spawner.core.storage.records import note_of
from devpod_spawner.hub.auth import withdrawn_rights

# Kubernetes' times are whole seconds.
_ROUNDING = 2
# A pod that vanishes unwatched, and leaves no event, may be counted only up to the ledger's last save.
_BETWEEN_SAVES = 15

_ANSWERS, _VARIABLES = "no answer is a 500 or a 403", "variables come back"
BEYOND_REPAIR = (_ANSWERS, _VARIABLES)
"""These are about what users were told, which no later look can change."""

Found = Iterator[tuple[str, str]]
"""Each is a subject, which stays the same from look to look, and what is wrong with it."""


@dataclass(frozen=True)
class Violation:
    """An invariant that does not hold, and for what."""

    invariant: str
    subject: str
    detail: str = field(compare=False)

    def __str__(self) -> str:
        return f"{self.invariant}: {self.subject}: {self.detail}"


def violations(journal: Journal, survey: Survey) -> set[Violation]:
    """Return what does not hold now. The hub may be about to put some of it right."""
    checks = {
        "files are intact": _damaged_files,
        "requests are there once": _lost_or_doubled_requests,
        "no GPU is held by nothing": _wasted_gpus,
        "no stray object": _strays,
        "no busy pod is culled": _wrong_culls,
        "the hours add up": _wrong_hours,
        "multi-node pods are whole": _broken_multi_node_pods,
        "resizes happen": _lost_resizes,
        "steps run in order": _disordered_pipelines,
        "only preemptible jobs give way": _wrong_preemptions,
        "SSH sessions last": _broken_sessions,
        _VARIABLES: _lost_variables,
        _ANSWERS: _errors,
    }
    return {Violation(name, *found) for name, check in checks.items() for found in check(journal, survey)}


def _errors(journal: Journal, _: Survey) -> Found:
    yield from journal.errors


def _damaged_files(journal: Journal, survey: Survey) -> Found:
    wanted = {(user, "workspace"): files for user, files in journal.files.items()}
    for copy in journal.copies:
        if survey.accounts[copy.user].disks.get(copy.name, {}).get("state") == "ready":
            wanted[copy.user, copy.name] = copy.files
    for (user, disk), files in wanted.items():
        found = survey.accounts[user].checksums.get(disk, {})
        for name, checksum in files.items():
            if found.get(name) != checksum:
                yield f"{user}'s {disk}/{name}", "has changed" if name in found else "is missing"


def _lost_or_doubled_requests(journal: Journal, survey: Survey) -> Found:
    for start in journal.starts:
        for fault in _faults_of_start(start, journal, survey):
            yield f"{start.user}'s start for {start.lease} {fault[0]}", fault[1]
    for submit in journal.submits:
        for fault in _faults_of_job(submit, journal, survey):
            yield f"{submit.user}'s {submit.name} {fault[0]}", fault[1]
    for copy in journal.copies:
        for fault in _faults_of_copy(copy, journal, survey):
            yield f"{copy.user}'s {copy.name} {fault[0]}", fault[1]


def _pods_of(start: Start, survey: Survey) -> list[SeenPod]:
    return [p for p in survey.pods if (p.kind, p.user, p.lease) == ("pod", start.user, start.lease)]


def _faults_of_start(start: Start, journal: Journal, survey: Survey) -> Found:
    account = survey.accounts[start.user]
    pods = _pods_of(start, survey)
    live, shown = [pod for pod in pods if pod.is_live], account.pods.get(start.pod, {"state": "stopped"})
    # Several nodes' pods wait at a gate until all are made, and are taken back if one cannot be.
    made = [
        p for p in pods if p.uid in survey.confirmed_pods and not p.rank and (p.bound_at or not p.service)
    ]
    resized = sum(pod.is_resized for pod in made)
    given_up = {pod.run for pod in pods if pod.is_resized and _was_harmed(pod, journal)}
    if len(made) - resized > 1 or resized > len(start.resizes) + len(given_up):
        yield "is doubled", f"it has had {len(made)} pods, and {len(start.resizes)} resizes"
    if start.answer == "refused" or start.stop == "accepted":
        theirs = (s for s in journal.starts if s.user == start.user and s.answer != "refused")
        if live or (shown["state"] in ACTIVE and start is next(reversed(list(theirs)), None)):
            yield "goes on", "it was refused or stopped"
    elif start.answer == "accepted" and start.stop == "refused":
        if ending := start.ending or (None if shown["state"] in ACTIVE else shown):
            is_culled = ending.get("reason") == "idle"  # which has an invariant of its own
            # A running pod outlasts a node's short absence.
            if not is_culled and not any(_was_harmed(p, journal, by_nodes=not p.has_run) for p in pods):
                yield "is lost", f"{ending['state']}: {ending.get('message')}"
        elif shown["state"] != "queued" and (
            shown["state"] == "starting" or not live or start.pod in account.silent_pods
        ):
            yield "is not usable", f"{shown['state']}, with {len(live)} pods: {shown.get('message')}"
    for pod in live:
        added = (pod.expiry or 0) - (pod.first_expiry or 0)
        if not start.extended <= added <= start.extended + start.perhaps_extended:
            yield "has the wrong end", f"{added:.0f} s were added, and {start.extended} s accepted"


def _faults_of_job(submit: Submit, journal: Journal, survey: Survey) -> Found:
    account = survey.accounts[submit.user]
    jobs = [job for job in account.jobs if job["name"] == submit.name]
    if len(jobs) not in {"accepted": (1,), "refused": (0,), "unknown": (0, 1)}[submit.answer]:
        yield "is not there once", f"it was {submit.answer}, and there are {len(jobs)}"
    ids = {job["id"] for job in jobs}
    for job in (each for each in account.jobs if each["pipeline"] in ids) if submit.steps else jobs:
        for fault, detail in _faults_of_attempts(job, submit, journal, survey):
            yield f"{fault} as {job['name']}", detail


def _faults_of_attempts(job: Obj, submit: Submit, journal: Journal, survey: Survey) -> Found:
    pods = [pod for pod in survey.pods if pod.work == job["id"]]
    allowed = 1 + len({pod.run for pod in pods if _was_harmed(pod, journal)})
    allowed += submit.preemptible * job.get("preemptions", 0)
    runs = [survey.accounts[submit.user].job_runs[job["name"], rank] for rank in range(submit.nodes)]
    # A launch whose Service is refused is undone, and none of its ranks may run the command.
    launches = {pod.run for pod in pods if pod.service not in survey.refused_services}
    if max(len(launches), *runs) > allowed:
        yield "is doubled", f"its ranks ran {runs} times, with cause for {allowed}: {job['attempts']}"
    state, is_cancelled = job["state"], submit.cancel == "accepted"
    runs_on = (
        submit.preemptible and (state, job["attempt"]) == ("running", 1) and any(p.is_live for p in pods)
    )
    if state == "failed" or (state == "cancelled" and submit.cancel == "refused"):
        yield "is lost", f"{state}: {job['message']}"
    elif state == "succeeded" and not all(runs):
        yield "is lost", "it has succeeded, but never ran"
    elif state in ACTIVE and (is_cancelled or not (state == "queued" or runs_on)):
        yield f"stays in attempt {job['attempt']}", f"{state}: {job['message']}"


def _wrong_preemptions(journal: Journal, survey: Survey) -> Found:
    preemptible = {(submit.user, submit.name) for submit in journal.submits if submit.preemptible}
    preempted = {run["name"] for run in survey.history if run["reason"] == "preempted"}
    for user, account in survey.accounts.items():
        for job in account.jobs:
            if job["id"] in preempted and (user, job["name"]) not in preemptible:
                yield f"{user}'s {job['name']}", "it was preempted"


def _disordered_pipelines(journal: Journal, survey: Survey) -> Found:
    for submit in (each for each in journal.submits if each.steps):
        jobs = {job["name"]: job for job in survey.accounts[submit.user].jobs}
        subject, steps = (
            f"{submit.user}'s {submit.name}",
            [jobs[name] for name in submit.steps if name in jobs],
        )
        if len(steps) != len(submit.steps) * (submit.name in jobs):
            yield subject, f"it is there in part, with {len(steps)} steps"
            continue
        for first, second in pairwise(steps):
            ended = max(
                (p.in_use_until or 0 for p in survey.pods if p.work == first["id"] and p.has_run), default=0
            )
            began = min((pod.created_at for pod in survey.pods if pod.work == second["id"]), default=None)
            succeeded_at = min(ended, seconds(first["finished_at"]) or ended)
            if began and (first["state"] != "succeeded" or began < succeeded_at - _ROUNDING):
                yield f"{subject} began {second['name']}", f"{first['name']} had not succeeded"
            elif first["state"] not in ACTIVE and (second["state"], second["reason"]) == (
                "queued",
                "dependency",
            ):
                yield f"{subject} holds {second['name']} back", f"{first['name']} has {first['state']}"
        states = {step["state"] for step in steps}
        if steps and states.isdisjoint(ACTIVE):
            shown = jobs[submit.name]["state"]
            if shown in ACTIVE or (shown == "succeeded") != (states == {"succeeded"}):
                yield f"{subject} is summed up wrongly", f"it is {shown}, and its steps are {sorted(states)}"


def _running(journal: Journal, survey: Survey) -> Iterator[tuple[Start, list[SeenPod], SeenPod, Obj]]:
    """Each start that runs and is meant to, with all its pods, its present rank 0, and what the hub shows."""
    for start in (each for each in journal.starts if each.stop == "refused"):
        pods, shown = _pods_of(start, survey), survey.accounts[start.user].pods.get(start.pod, {})
        head = next((pod for pod in pods if pod.is_live and not pod.rank), None)
        if head and shown.get("state") == "running":
            yield start, pods, head, shown


def _lost_resizes(journal: Journal, survey: Survey) -> Found:
    for start, pods, head, shown in _running(journal, survey):
        accepted = [number for number, (_, answer) in enumerate(start.resizes) if answer == "accepted"]
        if not accepted or head.memory in (memory for memory, _ in start.resizes[accepted[-1] :]):
            continue
        state = (shown["resize"] or {}).get("state")
        if state == "waiting" and not all(
            _gpus_by_node(survey)[0].values()
        ):  # it takes its turn in the queue
            continue
        # It goes back to its old size if a fault keeps the new pod from starting.
        if not (state == "failed" and any(_was_harmed(pod, journal) for pod in pods)):
            yield f"{start.user}'s resize {len(start.resizes)} of {start.lease}", f"it is {shown['resize']}"


def _broken_multi_node_pods(journal: Journal, survey: Survey) -> Found:
    for start, pods, head, shown in _running(journal, survey):
        if start.nodes == 1:
            continue
        subject, ranks = (
            f"{start.user}'s start for {start.lease}",
            [pod for pod in pods if pod.run == head.run],
        )
        live = {pod.rank for pod in ranks if pod.is_live}
        if gone := set(range(start.nodes)) - live - {pod.rank for pod in ranks if _was_harmed(pod, journal)}:
            yield f"{subject} lacks a rank", f"no fault took {sorted(gone)}"
        if live != {rank["rank"] for rank in shown["ranks"] if rank["state"] == "running"}:
            yield f"{subject} is shown wrongly", f"{sorted(live)} run, and the hub says {shown['ranks']}"
        for kind in ("services", "networkpolicies", "secrets"):
            if head.service not in map(name_of, survey.objects[kind]):
                yield f"{subject} lacks one of its {kind}", head.service


def _broken_sessions(journal: Journal, survey: Survey) -> Found:
    pods = {pod.uid: pod for pod in survey.pods}
    for number, session in enumerate(journal.sessions):
        subject, pod = f"{session.user}'s session {number}", pods[session.pod]
        # The last line may have been cut off with the connection.
        if not "".join(session.sent).startswith("".join(session.received)):
            yield subject, "it has changed what was sent"
        elif closed_at := session.closed_at:
            cuts = [span for uid, *span in journal.cut_connections if uid in (None, pod.uid)]
            cuts += [span for node, *span in journal.lost_nodes if node in pod.nodes]
            is_cut = any(
                since <= closed_at and session.heard_at - _ROUNDING <= until for since, until in cuts
            )
            if not (is_cut or (pod.in_use_until or pod.freed_by or math.inf) <= closed_at + _ROUNDING):
                yield subject, f"it dropped at {closed_at:.0f}, though its pod, sidecar and proxy went on"
    for user, account in survey.accounts.items():
        for name in account.without_ssh:
            yield f"{user}'s {name}", "it runs, and takes no SSH"


def _lost_variables(journal: Journal, survey: Survey) -> Found:
    """Find cells that lack a number which their own pod has had, or an earlier one that stopped in order."""
    harmed = {pod.uid for pod in survey.pods if _was_harmed(pod, journal)}
    held: dict[str, dict[str, frozenset[int]]] = defaultdict(dict)
    for cell in journal.cells:
        kept = (numbers for pod, numbers in held[cell.user].items() if pod == cell.pod or pod not in harmed)
        if lost := frozenset[int]().union(*kept) - cell.numbers:
            yield f"{cell.user}'s notebook in {cell.pod}", f"it lacks {sorted(lost)}"
            held[cell.user].clear()
        held[cell.user][cell.pod] = cell.numbers


def _faults_of_copy(copy: Copy, journal: Journal, survey: Survey) -> Found:
    account = survey.accounts[copy.user]
    made = (account.disks if copy.makes == "disk" else account.snapshots).get(copy.name)
    cut_short = [
        p for p in survey.pods if (p.kind, p.user) == ("copy", copy.user) and _was_harmed(p, journal)
    ]
    if copy.answer == ("refused" if made else "accepted"):
        yield "is not there once", f"it was {copy.answer}"
    elif made and made["state"] != "ready" and (made["state"] != "failed" or len(cut_short) < MOST_ATTEMPTS):
        yield "is not made", f"{made['state']}: {made['message']}"


def _was_harmed(pod: SeenPod, journal: Journal, *, by_nodes: bool = True) -> bool:
    """Return whether a fault was aimed at the pod, or at its node."""
    return pod.uid in journal.deleted_by_hand or (
        by_nodes
        and any(
            node in pod.nodes and pod.created_at <= until and (pod.freed_by or until) >= since
            for node, since, until in journal.lost_nodes
        )
    )


def _gpus_by_node(survey: Survey) -> tuple[Counter[str], Counter[str]]:
    """Those that regular work leaves free, and how many of them preemptible jobs hold."""
    free, lent = Counter(survey.gpus_of_node), Counter[str]()
    for pod in survey.pods:
        if pod.gpus and not pod.freed_by:
            if pod.is_preemptible:
                lent[pod.nodes[0]] += pod.gpus
            else:
                free[pod.nodes[0]] -= pod.gpus
    return free, lent


def _wasted_gpus(_: Journal, survey: Survey) -> Found:
    free, lent = _gpus_by_node(survey)
    for pod in survey.pods:
        if pod.gpus and not pod.freed_by and not _is_wanted(pod, survey.accounts.get(pod.user, Account())):
            yield f"{pod.name} ({pod.uid})", "the hub shows no such work"
    if survey.free_gpus != (idle := free.total() - lent.total()):
        yield "the free GPUs", f"the hub says {survey.free_gpus}, and there are {idle}"
    for user, account in survey.accounts.items():
        for waiting in (*account.pods.values(), *account.jobs):
            if waiting["state"] != "queued" or waiting.get("steps") or waiting["reason"] == "dependency":
                continue
            # What preemptible jobs hold is free for everything else.
            is_preemptible = waiting.get("preemptible", False)
            if all(count - is_preemptible * lent[node] >= waiting["gpus"] for node, count in free.items()):
                yield f"{user}'s {waiting['name']}", f"it waits beside free GPUs: {waiting['message']}"


def _is_wanted(pod: SeenPod, account: Account) -> bool:
    if pod.kind == "copy":
        return any(disk["state"] == "copying" for disk in account.disks.values())
    shown = {**account.pods, **{job["id"]: job for job in account.jobs}}.get(pod.work, {})
    return pod.is_live and shown.get("state") in ("starting", "running")


def _strays(journal: Journal, survey: Survey) -> Found:
    for pod in survey.pods:
        holds_gpus = pod.gpus and not pod.freed_by
        if not (pod.is_gone or holds_gpus or _is_wanted(pod, survey.accounts.get(pod.user, Account()))):
            yield f"the pod {pod.name} ({pod.uid})", "the hub shows no such work"
    for kind, objects in survey.objects.items():
        for obj in objects:
            is_shared = any(
                pod.is_live and pod.kind == "pod" and pod.service == name_of(obj) for pod in survey.pods
            )
            if not (is_shared or _has_a_use(kind, obj, survey.accounts)):
                yield f"{kind}/{name_of(obj)}", "the hub shows nothing that it belongs to"


def _has_a_use(kind: str, obj: Obj, accounts: Mapping[str, Account]) -> bool:
    account = accounts.get(annotations_of(obj).get(names.USER, ""), Account())
    if note := note_of(obj):
        return note.name in account.snapshots
    if kind == "persistentvolumeclaims":
        return any(disk["claim"] == name_of(obj) for disk in account.disks.values())
    if kind == "secrets":
        return name_of(obj) in (
            names.TICKET_KEY_SECRET,
            backup.KEY_SECRET,
            *ACCESS_SECRETS,
            ENDED_SECRET,
            withdrawn_rights.SECRET,
            names.ssh_secret(labels_of(obj).get(names.OWNER, "")),
        )
    launched = (
        job for each in accounts.values() for job in each.jobs if job["state"] in ("starting", "running")
    )
    return any(name_of(obj).startswith(names.launch(job["id"], 0).removesuffix("0")) for job in launched)


def _wrong_culls(journal: Journal, survey: Survey) -> Found:
    culled = {(run["owner"], run["name"]) for run in survey.history if run["reason"] == "idle"}
    culled |= {(s.user, s.pod) for s in journal.starts if s.ending and s.ending.get("reason") == "idle"}
    for user, name in culled:
        if name != IDLE_POD:
            yield f"{user}'s {name}", "it was stopped as idle"


def _wrong_hours(journal: Journal, survey: Survey) -> Found:
    """Find runs whose GPU-seconds are less than their pods surely had, or more than they can have had."""
    runs: dict[str, list[SeenPod]] = defaultdict(list)
    for pod in survey.pods:
        if pod.gpus and pod.bound_at:
            runs[pod.run].append(pod)
    real: dict[tuple[str, str, float | None], list[SeenPod]] = defaultdict(list)
    for pods in runs.values():
        real[pods[0].user, pods[0].work, min(pod.bound_at or 0 for pod in pods)] += pods
    dated_anew = {(*key[:2], pod.first_bound_at): key for key, pods in real.items() for pod in pods}
    counted: dict[tuple[str, str, float | None], float] = defaultdict(float)
    for run in survey.history:
        key = run["owner"], run["name"], seconds(run["started_at"])
        counted[key if key in real else dated_anew.get(key, key)] += run["gpu_hours"] * 3600
    for key in real.keys() | counted.keys():
        bounds = [_gpu_seconds(pod, journal, *survey.hours_read) for pod in real[key]]
        least, most = sum(low for low, _ in bounds), sum(high for _, high in bounds)
        if not least <= counted[key] <= most:
            detail = f"{counted[key]:.1f} GPU-seconds are counted, of {least:.1f} to {most:.1f}"
            yield f"{key[0]}'s {key[1]} from {key[2]}", detail
    asked, answered = survey.hours_read
    more = survey.gpu_hours * 3600 - sum(counted.values())
    if not -_ROUNDING <= more <= _ROUNDING + (answered - asked) * sum(survey.gpus_of_node.values()):
        yield "the sum", f"usage has {more:.1f} GPU-seconds more than the history"


def _gpu_seconds(pod: SeenPod, journal: Journal, asked: float, answered: float) -> tuple[float, float]:
    begun = pod.bound_at or answered
    earliest = pod.first_bound_at or begun
    # One that ends before its command has run is deleted, and so last seen, only later.
    surely_until = min(
        asked, pod.freed_by or asked, pod.in_use_until or (pod.seen_at if pod.freed_by else asked)
    )
    if pod.uid in journal.deleted_by_hand:
        surely_until = min(surely_until, journal.deleted_by_hand[pod.uid] - _BETWEEN_SAVES)
    return (
        pod.gpus * max(0, surely_until - begun - _ROUNDING),
        pod.gpus * (max(0, min(answered, pod.freed_by or answered) - earliest) + _ROUNDING),
    )
