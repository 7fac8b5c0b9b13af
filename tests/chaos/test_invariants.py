"""Each check finds what is planted in a world that is otherwise in order."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from bench.chaos.invariants import Violation, violations
from bench.chaos.records import Account, Cell, Copy, Journal, SeenPod, Session, Start, Submit, Survey
from bench.chaos.rounds import lasting
from bench.chaos.schedule import KINDS, full_rounds
from devpod_spawner.core import names

FILES, REQUESTS, GPUS = "files are intact", "requests are there once", "no GPU is held by nothing"
STRAYS, CULLS, HOURS = "no stray object", "no busy pod is culled", "the hours add up"
WHOLE, RESIZES, STEPS = "multi-node pods are whole", "resizes happen", "steps run in order"
PREEMPTIONS, SSH = "only preemptible jobs give way", "SSH sessions last"
VARIABLES, ANSWERS = "variables come back", "no answer is a 500 or a 403"


class World:
    """At second 200, ada's pod has run since 100, and her job ran from 110 to 140."""

    def __init__(self):
        self.start = Start("ada", "default", "61m", "accepted", extended=600)
        self.submit = Submit("ada", "job-1", 1, "accepted")
        copy = Copy("ada", "disk-1", "disk", {"a": "sum"}, "accepted")
        self.journal = Journal([self.start], [self.submit], [copy], {"ada": {"a": "sum"}})
        self.shown = {"name": "default", "state": "running", "message": None, "resize": None}
        self.job = {
            "id": "j",
            "name": "job-1",
            "state": "succeeded",
            "message": None,
            "attempt": 1,
            "attempts": [],
            "pipeline": None,
            "reason": None,
            "gpus": 1,
            "finished_at": None,
        }
        self.account = Account(
            pods={"default": self.shown},
            jobs=[self.job],
            disks={
                name: {"state": "ready", "claim": name, "message": None} for name in ("workspace", "disk-1")
            },
            checksums={"workspace": {"a": "sum"}, "disk-1": {"a": "sum"}},
            job_runs=Counter({("job-1", 0): 1}),
        )
        held = {"gpus": 1, "nodes": ("n",), "has_run": True}
        ended = {"in_use_until": 140, "freed_by": 141, "is_gone": True}
        self.pods = [
            SeenPod(
                "p",
                "p",
                "pod",
                "ada",
                "default",
                "p",
                "61m",
                bound_at=100,
                first_expiry=9,
                expiry=609,
                **held,
            ),
            SeenPod("r", "r", "job", "ada", "j", "j-1", bound_at=110, **held, **ended),
        ]
        self.history = [run("default", 100, 100), run("j", 110, 30)]
        claims = [obj("workspace"), obj("disk-1")]
        self.survey = Survey(
            accounts={"ada": self.account},
            pods=self.pods,
            confirmed_pods={"p"},
            objects={"persistentvolumeclaims": claims, "jobs": [], "services": [], "secrets": []},
            gpus_of_node={"n": 2},
            free_gpus=1,
            history=self.history,
            gpu_hours=130 / 3600,
            hours_read=(200, 200),
        )

    def change_pod(self, **changes):
        self.pods[0] = replace(self.pods[0], **changes)

    def add_pod(self, **changes):
        self.pods.append(replace(self.pods[0], **{"uid": "x", "run": "x", "bound_at": None} | changes))
        self.survey.confirmed_pods.add("x")

    def end_pod(self, reason):
        self.shown.update(state="stopped", reason=reason)
        self.change_pod(in_use_until=200, freed_by=200, is_gone=True)
        self.history[0]["reason"] = reason
        self.survey.free_gpus = 2

    def with_a_peer(self):
        """The pod gets a second node, which holds no GPU."""
        self.start.nodes = 2
        self.change_pod(service="shared")
        self.add_pod(run="p", rank=1, gpus=0)
        self.shown["ranks"] = [{"rank": rank, "state": "running"} for rank in (0, 1)]
        self.survey.objects |= {kind: [obj("shared")] for kind in ("services", "networkpolicies", "secrets")}
        return self

    def lose_the_peer(self, shown):
        self.pods.pop()
        self.add_pod(run="p", rank=1, gpus=0, freed_by=150, is_gone=True)
        self.shown["ranks"][1]["state"] = shown
        return self

    def with_a_pipeline(self, second_began=141):
        """The job becomes its first step. The second holds no GPU."""
        self.submit.name, self.submit.steps = "all", ("job-1", "job-2")
        self.whole = self.job | {"id": "all", "name": "all", "steps": ["job-1", "job-2"]}
        self.job["pipeline"] = "all"
        self.second = self.job | {"id": "k", "name": "job-2"}
        self.account.jobs += [self.whole, self.second]
        self.account.job_runs.update([("job-2", 0)])
        self.pods.append(replace(self.pods[1], uid="s", work="k", run="k-1", gpus=0, created_at=second_began))
        return self

    def with_a_session(self, **fields):
        usual = {"heard_at": 150, "pod": "p", "sent": ["a", "b"], "received": ["a"]}
        self.journal.sessions.append(Session("ada", **usual | fields))
        return self

    def with_cells(self, *cells):
        self.journal.cells += [Cell("ada", pod, frozenset(numbers)) for pod, numbers in cells]
        return self

    def with_a_waiting_resize(self):
        self.start.resizes.append((5, "accepted"))
        self.shown["resize"] = {"state": "waiting"}
        return self.survey

    def preempt(self):
        self.history[1]["reason"], self.job["preemptions"] = "preempted", 1
        return self

    def lend_the_free_gpu(self):
        self.account.jobs.append(self.job | {"id": "l", "name": "lent", "state": "running"})
        self.add_pod(kind="job", work="l", is_preemptible=True)
        self.survey.free_gpus = 0
        return self

    def count(self, index, seconds):
        self.history[index]["gpu_hours"] += seconds / 3600
        self.survey.gpu_hours += seconds / 3600

    def broken(self):
        return {each.invariant for each in violations(self.journal, self.survey)}


def run(name, start, seconds):
    started_at = datetime.fromtimestamp(start, UTC).isoformat()
    return {
        "owner": "ada",
        "name": name,
        "started_at": started_at,
        "gpu_hours": seconds / 3600,
        "reason": None,
    }


def obj(name):
    return {"metadata": {"name": name, "annotations": {names.USER: "ada"}}}


PLANTED = {
    "a changed file": (FILES, lambda w: w.account.checksums["workspace"].update(a="other")),
    "a file that a copy lacks": (FILES, lambda w: w.account.checksums["disk-1"].clear()),
    "a pod that ended by itself": (REQUESTS, lambda w: w.end_pod("orphaned")),
    "a pod that does not answer": (REQUESTS, lambda w: w.account.silent_pods.add("default")),
    "two pods for one start": (REQUESTS, lambda w: w.add_pod(freed_by=150, is_gone=True)),
    "a stop that did nothing": (REQUESTS, lambda w: setattr(w.start, "stop", "accepted")),
    "a refused start that runs": (REQUESTS, lambda w: setattr(w.start, "answer", "refused")),
    "a lost extension": (REQUESTS, lambda w: w.change_pod(expiry=9)),
    "a doubled extension": (REQUESTS, lambda w: w.change_pod(expiry=1209)),
    "a lost job": (REQUESTS, lambda w: w.account.jobs.clear()),
    "a doubled job": (REQUESTS, lambda w: w.account.jobs.append(w.job | {"id": "k"})),
    "a job that ran twice": (REQUESTS, lambda w: w.account.job_runs.update([("job-1", 0)])),
    "a job that never ran": (REQUESTS, lambda w: w.account.job_runs.clear()),
    "a job that nobody cancelled": (REQUESTS, lambda w: w.job.update(state="cancelled")),
    "a failed copy": (REQUESTS, lambda w: w.account.disks["disk-1"].update(state="failed")),
    "a pod that the hub forgot": (
        GPUS,
        lambda w: (w.add_pod(work="x", lease=""), setattr(w.survey, "free_gpus", 0)),
    ),
    "a GPU that is not given back": (GPUS, lambda w: setattr(w.survey, "free_gpus", 0)),
    "a wait beside a free GPU": (GPUS, lambda w: w.job.update(state="queued")),
    "a copy's pod": (STRAYS, lambda w: w.add_pod(kind="copy", gpus=0)),
    "a finished job's Job": (STRAYS, lambda w: w.survey.objects["jobs"].append(obj(names.launch("j", 1)))),
    "a claim that is no disk": (
        STRAYS,
        lambda w: w.survey.objects["persistentvolumeclaims"].append(obj("x")),
    ),
    "a group's Secret": (
        STRAYS,
        lambda w: w.survey.objects["secrets"].append(obj(names.multi_node_pod("x"))),
    ),
    "a busy pod's cull": (CULLS, lambda w: w.end_pod("idle")),
    "time counted twice": (HOURS, lambda w: w.count(1, 30)),
    "time not counted": (HOURS, lambda w: w.count(0, -10)),
    "a run with no pod": (HOURS, lambda w: (w.history.append(run("x", 5, 0)), w.count(2, 1))),
    "a sum that is off": (HOURS, lambda w: setattr(w.survey, "gpu_hours", 1)),
    "a rank that no fault took": (WHOLE, lambda w: w.with_a_peer().lose_the_peer("lost")),
    "a lost rank that is shown running": (
        WHOLE,
        lambda w: w.with_a_peer().lose_the_peer("running").journal.deleted_by_hand.update(x=150),
    ),
    "nodes with no Service": (WHOLE, lambda w: w.with_a_peer().survey.objects["services"].clear()),
    "a resize that never came": (RESIZES, lambda w: w.start.resizes.append((5, "accepted"))),
    "a resize that waits beside a free GPU": (RESIZES, World.with_a_waiting_resize),
    "a resize that nobody asked for": (
        REQUESTS,
        lambda w: w.add_pod(is_resized=True, freed_by=150, is_gone=True),
    ),
    "a step that began early": (STEPS, lambda w: w.with_a_pipeline(second_began=120)),
    "a step that is missing": (STEPS, lambda w: w.with_a_pipeline().account.jobs.pop()),
    "a step that waits for nothing": (
        STEPS,
        lambda w: w.with_a_pipeline().second.update(state="queued", reason="dependency"),
    ),
    "a pipeline that outlasts its steps": (
        STEPS,
        lambda w: w.with_a_pipeline().whole.update(state="running"),
    ),
    "a step that ran twice": (
        REQUESTS,
        lambda w: w.with_a_pipeline().account.job_runs.update([("job-2", 0)]),
    ),
    "a regular job's preemption": (PREEMPTIONS, World.preempt),
    "a wait behind a preemptible job": (GPUS, lambda w: w.lend_the_free_gpu().job.update(state="queued")),
    "a command that ran with its Service refused": (
        REQUESTS,
        lambda w: (w.survey.refused_services.add(""), w.account.job_runs.update([("job-1", 0)])),
    ),
    "a session that dropped": (SSH, lambda w: w.with_a_session(closed_at=160)),
    "a session that dropped long after a restart": (
        SSH,
        lambda w: w.with_a_session(closed_at=160).journal.cut_connections.append((None, 120, 121)),
    ),
    "a session that changed a line": (SSH, lambda w: w.with_a_session(received=["b"])),
    "a pod that takes no SSH": (SSH, lambda w: w.account.without_ssh.add("default")),
    "variables that a stop lost": (VARIABLES, lambda w: w.with_cells(("o", {1}), ("p", {2}))),
    "saved variables that a later pod's deletion lost": (
        VARIABLES,
        lambda w: w.with_cells(("o", {1}), ("r", {1, 2}), ("p", {3})).journal.deleted_by_hand.update(r=200),
    ),
    "a 500": (ANSWERS, lambda w: w.journal.errors.append(("GET pods", "The hub failed."))),
}
IN_ORDER = {
    "nothing more": lambda w: None,
    "two nodes": World.with_a_peer,
    "a rank that was deleted by hand": lambda w: (
        w.with_a_peer().lose_the_peer("lost").journal.deleted_by_hand.update(x=150)
    ),
    "a resize": lambda w: (w.start.resizes.append((5, "accepted")), w.change_pod(memory=5, is_resized=True)),
    "a resize that waits on a full node": lambda w: vars(w.with_a_waiting_resize()).update(
        gpus_of_node={"n": 1}, free_gpus=0
    ),
    "a rank that was deleted long after its end": lambda w: w.pods.append(
        replace(w.pods.pop(), in_use_until=170)
    ),
    "a pipeline": World.with_a_pipeline,
    "a preemptible job's second run": lambda w: (
        setattr(w.preempt().submit, "preemptible", True),
        w.account.job_runs.update([("job-1", 0)]),
    ),
    "a preemptible job's wait behind another": lambda w: w.lend_the_free_gpu().job.update(
        state="queued", preemptible=True
    ),
    "a session that dropped with its sidecar": lambda w: w.with_a_session(
        closed_at=160
    ).journal.cut_connections.append(("p", 159, 159)),
    "variables that a deletion kept from being saved": lambda w: w.with_cells(
        ("o", {1}), ("r", {1, 2}), ("p", {1, 3})
    ).journal.deleted_by_hand.update(r=200),
}


@pytest.mark.parametrize("what", IN_ORDER)
def test_a_world_in_order_has_no_violation(what):
    IN_ORDER[what](world := World())
    assert world.broken() == set()


@pytest.mark.parametrize("what", PLANTED)
def test_what_is_planted_is_found(what):
    world, (invariant, plant) = World(), PLANTED[what]
    plant(world)
    assert world.broken() == {invariant}


def test_a_deletion_by_hand_excuses_an_end_and_a_lost_node_does_not():
    world = World()
    world.end_pod("deleted")
    world.journal.lost_nodes.append(("n", 150, 180))
    assert world.broken() == {REQUESTS}
    world.journal.deleted_by_hand["p"] = 200
    assert world.broken() == set()


def test_only_what_every_look_finds_is_a_violation():
    stays, passes, comes = (Violation(STRAYS, name, "") for name in "abc")
    looks = [{stays, passes}, {stays, comes}, {stays, passes, comes}]
    assert lasting(lambda: looks.pop(0), lambda: not looks) == {stays}


def test_a_seed_fixes_the_faults_and_each_round_has_every_kind():
    rounds = full_rounds(7, 2)
    assert rounds == full_rounds(7, 2) != full_rounds(8, 2)
    for lanes in rounds:
        assert {each.kind for lane in lanes for each in lane} == set(KINDS)


@pytest.mark.parametrize(("first_bound_at", "broken"), [(100, set()), (105, {HOURS})])
def test_a_run_may_start_at_a_binding_that_kubernetes_dated_anew(first_bound_at, broken):
    world = World()
    world.change_pod(bound_at=105, first_bound_at=first_bound_at)
    assert world.broken() == broken
