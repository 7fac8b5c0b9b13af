"""A real SMTP server on loopback."""

import asyncio
import email
import email.policy
import socket
import threading
from contextlib import contextmanager

from aiosmtpd.smtp import SMTP

from sandbox.ports import LOOPBACK


class Mailbox:
    """Has the `mails` that it took. While `is_down`, it counts those that it turns away as `refused`."""

    def __init__(self, port):
        self.port = port
        self.settings = {
            "smtp_url": f"mailto://{LOOPBACK}:{port}?from=hub@example.org",
            "email_domains": ["example.org"],
        }
        self.mails, self.is_down, self.refused = [], False, 0

    async def handle_DATA(self, server, session, envelope):
        if self.is_down:
            self.refused += 1
            return "451 Try again later"
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"

    @property
    def subjects(self):
        return [mail["Subject"] for mail in self.mails]


@contextmanager
def smtp_server(**options):
    """`options` are those of aiosmtpd's `SMTP`."""
    listener, loop = socket.create_server((LOOPBACK, 0)), asyncio.new_event_loop()
    mailbox = Mailbox(listener.getsockname()[1])
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    serving = loop.create_server(
        lambda: SMTP(mailbox, hostname="mail.test", loop=loop, **options), sock=listener
    )
    server = asyncio.run_coroutine_threadsafe(serving, loop).result()
    try:
        yield mailbox
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
