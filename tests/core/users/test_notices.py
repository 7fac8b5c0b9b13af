from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.pods.lease_warnings import due_threshold, lease_warning
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.storage.choice import SCRATCH
from devpod_spawner.core.users.notices import Draft, plain, slack_line
from tests.core.values import NOON

MINUTE = timedelta(minutes=1)
THRESHOLDS = [30 * MINUTE, 5 * MINUTE]


def lease(minutes, kind="pod"):
    return Allocation(
        key="uid",
        kind=kind,
        owner="gh1",
        name="train",
        gpu_type="h100",
        gpus=1,
        nodes=(),
        started_at=NOON,
        expires_at=NOON + minutes * MINUTE,
        grace=MINUTE,
        preemptible=False,
        stopping=False,
        pods=[],
    )


def warnings(allocation, minutes=range(600)):
    """The first of each, by the minute in which it is due."""
    first = {}
    for minute in minutes:
        if threshold := due_threshold(allocation, THRESHOLDS, now := NOON + minute * MINUTE):
            draft = lease_warning(allocation, threshold, now)
            first.setdefault(draft.once, (minute, draft))
    return dict(first.values())


@pytest.mark.parametrize(
    ("kind", "minutes", "due"),
    [("pod", 480, [450, 475]), ("job", 480, [450, 475]), ("pod", 20, [15]), ("pod", 3, [0]), ("job", 3, [])],
)
def test_when_a_lease_warns(kind, minutes, due):
    assert list(warnings(lease(minutes, kind))) == due


def test_a_hub_that_missed_both_sends_one_with_the_time_that_is_really_left():
    assert [draft.message for draft in warnings(lease(60), range(57, 70)).values()] == [
        "The lease of your pod train ends in 3m. For more time, run `devpodctl extend train --by 1h`."
    ]


def test_a_lease_warning_says_that_a_scratch_workspace_will_be_lost():
    allocation = replace(lease(3), pods=[{"metadata": {"annotations": {names.WORKSPACE: SCRATCH}}}])
    assert "ends in 3m. Its scratch workspace will be lost. For more" in warnings(allocation)[0].message


def test_each_end_has_its_own_warnings():
    assert len({draft.once for minutes in (60, 90) for draft in warnings(lease(minutes)).values()}) == 4


def test_what_is_stopping_or_has_no_end_is_not_warned():
    assert warnings(replace(lease(60), stopping=True)) == warnings(replace(lease(60), expires_at=None)) == {}
    assert due_threshold(lease(1), [], NOON) is None


def test_text_cannot_steer_a_terminal():
    assert plain("a\x1b]0;title\x07\r\nb\x9b2J\u202e\0 é") == "a ]0;title b 2J é"


def test_text_mentions_nobody_and_hides_no_link_in_slack():
    draft = Draft("gh1", "admin", "<!channel> & <https://example.org|this>\nbob: bye", pod="default")
    assert slack_line("<@U1>", draft) == (
        "&lt;@U1&gt;, pod default: &lt;!channel&gt; &amp; &lt;https://example.org|this&gt; bob: bye"
    )
