"""What leaves the hub of the dashboard's notices, and how much one message carries."""

import pytest

from devpod_spawner.core.users.notices import Draft
from devpod_spawner.core.users.outbox import LONGEST_BODY, LONGEST_TITLE, Outgoing, message_of, outgoing_of


@pytest.mark.parametrize(
    ("kind", "about", "occasions"),
    [
        ("started", {"pod": "default"}, ["pod"]),
        ("start_failed", {"pod": "default"}, ["pod"]),
        ("lease_ending", {"job": "a"}, ["warning"]),
        ("lease_ending", {"job": "s-1"}, []),
        ("not_sent", {}, []),
    ],
)
def test_trials_and_failures_to_send_stay_on_the_dashboard(kind, about, occasions):
    assert [each.occasion for each in outgoing_of(Draft("gh1", kind, "Text.", **about))] == occasions


@pytest.mark.parametrize(("title", "body", "carried"), [(20, 50, 13), (LONGEST_TITLE, LONGEST_BODY, 1)])
def test_a_burst_shares_messages_that_a_chat_takes(title, body, carried):
    waiting = [Outgoing("gh1", "end", "t" * title, "b" * body, "jobs/bcdfghjkm")] * 30
    message = message_of(waiting, "discord", "u" * 255, "https://hub.example.org/hub/devpod/")
    assert (message.carries, message.body.count("b" * body)) == (carried, carried)
    assert len(message.title + message.body) < 2000
    assert message_of(waiting, "email", "ada", "").carries == 30
