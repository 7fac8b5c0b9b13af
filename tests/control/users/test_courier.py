"""What Apprise makes of each kind of address. `requests` is cut off from the network here."""

import io
import logging

import pytest
import requests

from devpod_spawner.control.users.courier import Courier
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.addresses import read_address
from devpod_spawner.core.users.outbox import Outgoing, message_of
from tests.core.users.test_addresses import ALL, SLACK, TEAMS

NOTICE = Outgoing("gh1", "end", "Job <!channel> @everyone failed", "Its last error: <!here> @all")
DISCORD = "https://discord.com/api/webhooks/1/s3cr3t"
CHAT = "https://chat.googleapis.com/v1/spaces/A0/messages"


@pytest.mark.parametrize(
    ("typed", "reached"),
    [
        (SLACK, SLACK),
        (TEAMS, TEAMS),
        (DISCORD, DISCORD),
        (f"{CHAT}?key=k&token=s3cr3t%3D", f"{CHAT}?token=s3cr3t%3D&key=k"),
        ("tgram://123:s3cr3t/-100", "https://api.telegram.org/bot123:s3cr3t/sendMessage"),
        ("https://ntfy.sh/s3cr3t", "https://ntfy.sh/"),
        ("http://push.test:8080/s3cr3t", "http://push.test:8080/"),
        ("https://chat.test/mm/hooks/s3cr3t", "https://chat.test/mm/hooks/s3cr3t"),
        ("https://bot.test/in/a/s3cr3t", "https://bot.test/in/a/s3cr3t"),
    ],
)
async def test_a_message_goes_to_its_address_alone_and_a_failure_shows_no_secret(typed, reached, monkeypatch):
    sent, statuses = [], [200, 307]

    def answer(_, request, **__):
        sent.append(request)
        response = requests.Response()
        response.status_code, response.request, response.url = statuses.pop(0), request, request.url
        response.headers["Location"], response.raw = "https://elsewhere.test/", io.BytesIO(b"ok")
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", answer)
    # Not caplog, which also listens to loggers that pass nothing on.
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(log := io.StringIO())])
    address = read_address(typed, ALL)
    message = message_of([NOTICE], address.service, "ada", "")
    await Courier().send(address, message)
    with pytest.raises(Refusal, match="status 307") as failed:
        await Courier().send(address, message)

    assert [request.url for request in sent] == [reached] * 2
    assert "s3cr3t" not in failed.value.message + log.getvalue()
    body = str(sent[0].body)
    assert "Its last error" in body
    if address.service != "json":
        assert "@everyone" not in body
    if address.service == "slack":
        assert "<!" not in body
