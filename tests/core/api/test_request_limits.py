from hypothesis import given, settings
from hypothesis import strategies as st

from devpod_spawner.core.api.request_limits import MOST_REMEMBERED, RequestSettings, Throttle
from devpod_spawner.core.errors import Refusal

LIMITS = RequestSettings(per_second=10, burst=3, waiting=2, at_once=8)


def ask(throttle, now, caller="ada"):
    """The wait of a request that is answered at once, or None for one that is refused."""
    turn = throttle.enter(caller, f"{caller}'s token", now)
    if isinstance(turn, Refusal):
        return None
    throttle.leave(caller)
    return turn


def test_a_burst_passes_a_few_more_wait_and_the_rest_is_refused():
    throttle = Throttle(LIMITS)
    assert [ask(throttle, 100) for _ in range(7)] == [0, 0, 0, 0.1, 0.2, None, None]
    assert ask(throttle, 100, "bob") == 0
    assert [ask(throttle, 100.5) for _ in range(4)] == [0, 0, 0, 0.1]


def test_a_refusal_bars_that_credential_alone_for_a_second():
    throttle = Throttle(LIMITS)
    while ask(throttle, 100) is not None:
        assert not throttle.bar_on("ada's token", 100)
    assert "10 requests a second" in throttle.bar_on("ada's token", 100.9).message
    assert not throttle.bar_on("bob's token", 100.9)
    assert not throttle.bar_on("ada's token", 101)


def test_unanswered_requests_have_a_limit_however_slowly_they_came():
    throttle = Throttle(LIMITS)
    assert [throttle.enter("ada", "", now) for now in range(8)] == [0] * 8
    assert "8 requests open" in throttle.enter("ada", "", 1000).message
    throttle.leave("ada")
    assert throttle.enter("ada", "", 1000) == 0


def test_a_script_with_as_many_threads_as_may_wait_is_slowed_and_never_refused():
    limits = RequestSettings()
    throttle, free_at = Throttle(limits), [1e6] * limits.waiting
    for _ in range(limits.burst + 100 * limits.per_second):
        now = free_at.pop(0)
        free_at.append(now + ask(throttle, now))
    assert round(free_at[-1] - 1e6) == 100


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([0, 0, 0, 0.01, 0.07, 0.3, 5]), max_size=60))
def test_no_stretch_of_time_holds_more_than_the_burst_and_the_rate(pauses):
    throttle, now, served = Throttle(LIMITS), 0, []
    for pause in pauses:
        now += pause
        if (wait := ask(throttle, now)) is not None:
            served.append(now + wait)
    for first, began in enumerate(served):
        for count, ended in enumerate(served[first:], start=1):
            assert count <= LIMITS.burst + (ended - began) * LIMITS.per_second + 0.01


def test_ever_new_callers_do_not_grow_it():
    throttle = Throttle(LIMITS)
    for caller in range(MOST_REMEMBERED + 100):
        ask(throttle, 0, caller)
    assert len(throttle) == MOST_REMEMBERED
