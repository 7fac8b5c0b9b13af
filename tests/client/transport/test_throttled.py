import time

import pytest

from devpod_spawner.client import Client, DevPodError
from tests.client.scripted import ME, in_turn


def too_many(seconds):
    body = b'{"message": "Slow down.", "reason": "too_many_requests"}'
    return b"HTTP/1.1 429 X\r\nRetry-After: %d\r\nContent-Length: %d\r\n\r\n%b" % (seconds, len(body), body)


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(time, "sleep", taken.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(taken))
    return taken


def test_a_request_over_the_rate_is_sent_again(signed_in, pauses):
    signed_in.routes["GET me"] = in_turn(too_many(1), too_many(2), ME)
    assert Client().whoami().name == "ada"
    assert [int(pause) for pause in pauses] == [1, 2]


@pytest.mark.parametrize(("retry_after", "least", "most"), [(1, 29, 31), (30, 0, 0)])
def test_a_limit_that_lasts_is_an_error_in_the_hubs_words(signed_in, pauses, retry_after, least, most):
    signed_in.routes["GET me"] = too_many(retry_after)
    with pytest.raises(DevPodError, match="Slow down") as refused:
        Client().whoami()
    assert refused.value.reason == "too_many_requests"
    assert least <= sum(pauses) <= most
