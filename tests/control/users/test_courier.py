"""What Apprise makes of each kind of address. For webhooks, `requests` is cut off from the network."""

import io
import logging
import ssl

import pytest
import requests
import trustme
from aiosmtpd.smtp import AuthResult

from devpod_spawner.control.users.courier import Courier
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.settings.notify import NotifySettings
from devpod_spawner.core.users.addresses import read_address
from devpod_spawner.core.users.outbox import Outgoing, message_of
from sandbox.ports import LOOPBACK
from tests.core.users.test_addresses import ALL, SLACK, TEAMS
from tests.support.mail import smtp_server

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


async def test_mail_goes_over_verified_tls_with_the_operators_login(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(LOOPBACK).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def log_in(*call):
        return AuthResult(success=tuple(call[-1]) == (b"hub@example.org", b"s3cr3t/@"), handled=False)

    async def send(password):
        url = f"mailtos://hub%40example.org:{password}@{LOOPBACK}:{mailbox.port}?from=gpus@example.org"
        address = read_address("o'neil@example.org", NotifySettings(smtp_url=url, email_domains=["*"]))
        await Courier().send(address, message_of([NOTICE], "email", "ada", ""))

    with smtp_server(
        tls_context=tls, require_starttls=True, auth_required=True, authenticator=log_in
    ) as mailbox:
        with pytest.raises(Refusal, match="CERTIFICATE_VERIFY_FAILED"):
            await send("s3cr3t%2F%40")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with pytest.raises(Refusal, match="credentials invalid") as refused:
            await send("s3cr3t")
        await send("s3cr3t%2F%40")
    assert "s3cr3t" not in refused.value.message
    [mail] = mailbox.mails
    assert (mail.recipients, mail["From"].addresses[0].addr_spec) == (
        ["o'neil@example.org"],
        "gpus@example.org",
    )
