"""Handing one message to Apprise, off the event loop."""

import asyncio
import logging
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from devpod_spawner.core.errors import Transient
from devpod_spawner.core.users.addresses import EMAIL, Address
from devpod_spawner.core.users.notices import plain
from devpod_spawner.core.users.outbox import Message

_THREADS_FOR_A_SERVER = 8

# Apprise logs URLs with their secrets, so its lines go nowhere. `_problem` reads them from its result.
_apprise_log = logging.getLogger("apprise")
_apprise_log.propagate = False
_apprise_log.addHandler(logging.NullHandler())
_apprise_log.setLevel(logging.DEBUG)


class Courier:
    """Sends messages. Each server has threads of its own, so that one that hangs holds up no other."""

    def __init__(self) -> None:
        self._threads: defaultdict[str, ThreadPoolExecutor] = defaultdict(
            lambda: ThreadPoolExecutor(_THREADS_FOR_A_SERVER, thread_name_prefix="devpod-notify")
        )

    async def send(self, address: Address, message: Message) -> None:
        """Send a message, or raise a `Transient` whose text holds no secret."""
        threads = self._threads[address.server]
        if problem := await asyncio.get_running_loop().run_in_executor(threads, _send, address, message):
            raise Transient("not_sent", problem)


def _send(address: Address, message: Message) -> str | None:
    import apprise  # here, as it costs a hub that sends nothing half a second and tens of megabytes

    asset = apprise.AppriseAsset(
        app_id="JupyterHub",
        app_desc="JupyterHub",
        app_url="",
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,
        # These two keep it on this thread, and out of the pool that Apprise shares among all servers.
        async_mode=False,
        service_timeout=0,
    )
    sender = apprise.Apprise(asset=asset)
    # In a list, or a comma would split it into several.
    if not sender.add([address.apprise_url]):
        if address.service == EMAIL:
            return "Apprise cannot use DevPod.notify.smtp_url. Tell your administrator."
        return "The URL is not whole. Copy it again from its service."
    result = sender.notify(message.body, message.title, body_format="text", log_level=logging.DEBUG)
    return None if result else _problem(address, [entry.message for entry in result.logs()])


def _problem(address: Address, said: list[str]) -> str:
    if address.service == EMAIL:
        cause = next((line for line in said if line.startswith("Socket Exception")), "").partition(": ")[2]
        return f"The mail server did not take it: {plain(cause, 200).rstrip('.') or 'it gave no reason'}."
    # Of a webhook's failure only the status is kept, as the rest may hold its URL.
    if status := re.search(r"error=(\d{3})\b", "\n".join(said)):
        advice = " Check that the URL is whole and still in use." if status[1] < "429" else ""
        return f"{address.shown} answered with the status {status[1]}.{advice}"
    return f"{address.shown} could not be reached from the hub, or did not answer in time."
