"""Which nodes are flagged for the work that fails on them."""

from datetime import timedelta

import pytest

from devpod_spawner.core.admin.bad_nodes import NodeEnding, why_suspect
from tests.core.values import NOON

FAILED, WELL = ("exit_code", "exit_code"), ("completed", "completed")


def is_flagged(*runs, cleared_after=0):
    """Each run is its owners, and how it ended. They end a minute apart."""
    flat = [(owner, how) for owners, how in runs for owner in owners]
    endings = [NodeEnding(owner, NOON + timedelta(minutes=n), *how) for n, (owner, how) in enumerate(flat, 1)]
    return bool(why_suspect(reversed(endings), NOON + timedelta(minutes=cleared_after)))


def test_it_takes_three_people_and_half_of_those_who_used_it():
    assert is_flagged(("abc", FAILED))
    assert not is_flagged(("ab" * 50, FAILED))
    assert is_flagged(("abc", FAILED), ("def" * 50, WELL))
    assert not is_flagged(("abc", FAILED), ("defg", WELL))


def test_someone_who_has_since_succeeded_there_does_not_count_nor_what_failed_before_it_was_put_back():
    assert not is_flagged(("abc", FAILED), ("a", WELL))
    assert is_flagged(("a", WELL), ("abc", FAILED), ("a", ("deleted", "stopped")))
    assert not is_flagged(("abcd", FAILED), cleared_after=2)


@pytest.mark.parametrize(
    ("ending", "reason", "counts"),
    [
        ("node_rejected", "node_lost", True),
        ("deleted", "start_timeout", True),
        ("exit_code", None, True),
        ("evicted", "node_lost", False),  # a drain
        ("time_limit", "exit_code", False),  # stopped for another rank's failure
        ("exit_code", "cancelled", False),
        ("exit_code", "preempted", False),
        ("out_of_memory", "out_of_memory", False),
    ],
)
def test_only_endings_that_may_be_the_nodes_fault_count(ending, reason, counts):
    assert is_flagged(("abc", (ending, reason))) == counts
