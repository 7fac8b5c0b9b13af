"""An admin's view of a job passes on none of the words that its owner's code may have written."""

from typing import get_args

import pytest

from devpod_spawner.core.admin.support import inspected
from devpod_spawner.core.api import results
from devpod_spawner.core.api.encoding import adapter
from devpod_spawner.core.jobs.state import _Report
from tests.client.scripted import job
from tests.core.values import NOON

REPORTED = set(get_args(get_args(_Report.model_fields["reason"].annotation)[0])) - {"out_of_memory"}


def seen(reason, message):
    private = {
        "name": "secret",
        "command": ["secret"],
        "last_lines": ["secret"],
        "parameters": {"a": "secret"},
    }
    failed = adapter(results.Job).validate_python(
        job(state="failed", reason=reason, message=message, **private)
    )
    ended = {"exit_code": 1, "failed_rank": 0, "started_at": None, "finished_at": NOON}
    return inspected(
        failed, [(results.Attempt(attempt=1, reason=reason, message=message, **ended), False)], [], [], None
    )


@pytest.mark.parametrize("reason", [*sorted(REPORTED), "exit_code", "start_timeout", "a_later_reason"])
def test_a_message_that_may_quote_the_job_is_not_shown(reason):
    found = seen(reason, "Its last error: secret")
    assert (found.reason, "secret" in str(found)) == (reason, False)


def test_the_hubs_own_words_are():
    found = seen("node_lost", "Its node a was lost.")
    assert [found.cause, found.attempts[0].cause] == ["Its node a was lost."] * 2
