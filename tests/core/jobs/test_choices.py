"""Jobs that leave their GPU type or their time to the queue."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from devpod_spawner.control.queue.access import QueueAccess
from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import Catalog, build_catalog
from devpod_spawner.core.hardware.gpu_lists import each_choice, split_list
from devpod_spawner.core.jobs.choices import as_launched, least_time, next_request, with_what_it_got
from devpod_spawner.core.jobs.record import JobChoice, JobFacts, JobStatus, job_terms_again
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.pods.group_privileges import Privilege
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.core.queue.leases import LeaseRule
from devpod_spawner.core.users.people import Person
from tests.core.jobs.test_attempts import rank
from tests.core.jobs.test_requeue import ended
from tests.core.values import NOON, node, settings

HOUR = timedelta(hours=1)
CHOICES = [
    JobChoice(gpu_type="l4", gpus=4, image="amd", time_limit=24 * HOUR),
    JobChoice(gpu_type="h100", gpus=2, image="arm", time_limit=12 * HOUR),
]
FACTS = JobFacts.model_construct(gpus=4, image="amd", time_limit=24 * HOUR, choices=CHOICES)
ASKED = ResourceRequest.any_of(
    [
        ResourceRequest(gpu_type=c.gpu_type, gpus=c.gpus, duration=c.time_limit, min_duration=HOUR)
        for c in CHOICES
    ]
)
GOT = with_what_it_got(FACTS, JobStatus(), ResourceRequest(gpu_type="h100", duration=3 * HOUR))


@pytest.mark.parametrize(
    ("text", "choices"),
    [
        (None, [None]),
        ("H100:x", ["H100:x"]),
        ("a100,h100", ["a100", "h100"]),
        (" A100 , h100 : 2", ["a100:2", "h100:2"]),
        ("a100:4,h100:2", ["a100:4", "h100:2"]),
    ],
)
def test_one_count_is_for_all_types_of_a_list(text, choices):
    assert split_list(text) == choices


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("a100,", "on each side of a comma"),
        ("h100,cpu", "on each side of a comma"),
        ("a100:2,h100", "one count for all"),
        (",".join("abcdefghi"), "8 at most"),
        ("h100:1,sxm:2", "names h100 twice"),
    ],
)
def test_a_bad_list_is_refused(text, advice):
    with pytest.raises(Refusal, match=advice):
        each_choice(text, Catalog(build_catalog(settings(), [node()], []), {"sxm": "h100"}))


def test_the_least_time_is_checked():
    def least(**fields):
        return least_time(SubmitJob(command=["true"], **{"min_time": "2h"} | fields), 8 * HOUR)

    assert (least(), least(preemptible=True)) == (2 * HOUR, None)
    for fields in ({"min_time": "9h"}, {"min_time": "soon"}, {"at": "2027-01-12T09:00Z"}):
        with pytest.raises(Refusal) as raised:
            least(**fields)
        assert raised.value.field == "min_time"


def test_the_facts_follow_what_it_got():
    assert (GOT.gpus, GOT.image, GOT.time_limit, GOT.asked_time("h100")) == (2, "arm", 3 * HOUR, 12 * HOUR)


def test_a_launch_that_exists_wins_over_the_stored_choice():
    end = timestamp(NOON + 3 * HOUR - timedelta(seconds=1))
    pod = {
        "metadata": {"labels": {names.GPU_TYPE: "h100"}, "annotations": {names.EXPIRES_AT: end}},
        "spec": {},
    }
    launch = {"metadata": {"creationTimestamp": timestamp(NOON)}, "spec": {"template": pod}}
    assert as_launched(GOT, JobStatus(), "h100", launch) is None
    assert with_what_it_got(FACTS, JobStatus(), as_launched(FACTS, JobStatus(), "l4", launch)) == GOT


def test_a_launch_that_was_never_placed_leaves_all_choices_open():
    assert next_request(ASKED, "h100", GOT, JobStatus(launches=1)) == ASKED


def test_a_job_that_has_run_keeps_its_type_and_asks_for_all_the_time_that_is_left():
    status = JobStatus(attempts=ended(JobStatus(), rank(0, "node_lost"))[0].attempts)
    status.attempts[0].finished_at = status.attempts[0].started_at + 2 * HOUR
    [again] = next_request(ASKED, "h100", GOT, status).forms
    assert (again.gpu_type, again.duration, again.min_duration) == ("h100", 10 * HOUR, HOUR)
    assert with_what_it_got(GOT, status, again).time_limit == 12 * HOUR
    extended = GOT.model_copy(update={"time_limit": 20 * HOUR})
    assert next_request(ASKED, "h100", extended, status).duration == 18 * HOUR


def test_a_rerun_asks_for_the_whole_time_again():
    rule = LeaseRule("job", HOUR, 48 * HOUR, 48 * HOUR)
    assert job_terms_again("12h", GOT, rule, NOON)["duration"] == "12h"
    assert job_terms_again(None, GOT, rule, NOON)["duration"] is None


def test_a_job_is_held_only_once_its_owner_has_lost_every_type_that_it_can_take():
    gate = QueueAccess(SimpleNamespace(settings=settings()), SimpleNamespace(bar=lambda _: None))
    gate._people = {"ada": Person("ada", "ada")}
    gate._privileges = {"job": {"h100": [Privilege("the GPU type h100", ["staff"])]}}
    assert gate.why_held(QueueItem("job", "job", "ada", None, ASKED, NOON)) is None
    settled = QueueItem("job", "job", "ada", None, ASKED.on_type("h100"), NOON)
    assert "submitted with the GPU type h100" in gate.why_held(settled).message
