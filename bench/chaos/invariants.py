"""What must hold, judged from values alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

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
from devpod_spawner.core.objects import Obj, annotations_of, labels_of, name_of
from devpod_spawner.core.storage.copies import MOST_ATTEMPTS
from devpod_spawner.core.storage.records import note_of
from devpod_spawner.hub.auth import withdrawn_rights

# Kubernetes' times are whole seconds.
_ROUNDING = 2
# A pod that vanishes unwatched, and leaves no event, may be counted only up to the ledger's last save.
_BETWEEN_SAVES = 15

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
    }
    return {Violation(name, *found) for name, check in checks.items() for found in check(journal, survey)}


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


def _faults_of_start(start: Start, journal: Journal, survey: Survey) -> Found:
    account = survey.accounts[start.user]
    pods = [p for p in survey.pods if (p.kind, p.user, p.lease) == ("pod", start.user, start.lease)]
    live, shown = [pod for pod in pods if pod.is_live], account.pods.get(start.pod, {"state": "stopped"})
    if (made := sum(pod.uid in survey.confirmed_pods for pod in pods)) > 1:
        yield "is doubled", f"it has had {made} pods"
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
    for job in jobs:
        pods = [pod for pod in survey.pods if pod.work == job["id"]]
        allowed = 1 + len({pod.run for pod in pods if _was_harmed(pod, journal)})
        runs = [account.job_runs[submit.name, rank] for rank in range(submit.nodes)]
        if max(len({pod.run for pod in pods}), *runs) > allowed:
            yield "is doubled", f"its ranks ran {runs} times, with cause for {allowed}: {job['attempts']}"
        if job["state"] == "failed" or (job["state"] == "cancelled" and submit.cancel == "refused"):
            yield "is lost", f"{job['state']}: {job['message']}"
        elif job["state"] == "succeeded" and not all(runs):
            yield "is lost", "it has succeeded, but never ran"
        elif job["state"] in ("starting", "running") or (job["state"], submit.cancel) == (
            "queued",
            "accepted",
        ):
            yield f"stays in attempt {job['attempt']}", f"{job['state']}: {job['message']}"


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


def _wasted_gpus(_: Journal, survey: Survey) -> Found:
    free = Counter(survey.gpus_of_node)
    for pod in survey.pods:
        if pod.gpus and not pod.freed_by:
            free[pod.nodes[0]] -= pod.gpus
            if not _is_wanted(pod, survey.accounts.get(pod.user, Account())):
                yield f"{pod.name} ({pod.uid})", "the hub shows no such work"
    if survey.free_gpus != free.total():
        yield "the free GPUs", f"the hub says {survey.free_gpus}, and there are {free.total()}"
    # No request is for more than one GPU on each node.
    for user, account in survey.accounts.items() if min(free.values()) > 0 else ():
        for waiting in (*account.pods.values(), *account.jobs):
            if waiting["state"] == "queued":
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
            if not _has_a_use(kind, obj, survey.accounts):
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
    surely_until = min(asked, pod.in_use_until or (pod.seen_at if pod.freed_by else asked))
    if pod.uid in journal.deleted_by_hand:
        surely_until = min(surely_until, journal.deleted_by_hand[pod.uid] - _BETWEEN_SAVES)
    return (
        pod.gpus * max(0, surely_until - begun - _ROUNDING),
        pod.gpus * (max(0, min(answered, pod.freed_by or answered) - earliest) + _ROUNDING),
    )
