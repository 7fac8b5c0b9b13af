"""Posting notices to the operator's webhook. Its URL is a secret, so no error's text is ever logged."""

import asyncio
from collections import deque
from collections.abc import Sequence
from http import HTTPStatus

import aiohttp

from devpod_spawner.control.context import log

MOST_WAITING = 5000
# Slack takes about one message a second, and cuts one off at 40,000 characters.
_LONGEST_POST = 20_000
_LONGEST_PAUSE = 60
_TIMEOUT = aiohttp.ClientTimeout(total=10)


class Webhook:
    """Posts lines in the background, in batches, and tries a failed post again."""

    def __init__(self, url: str, pauses: Sequence[float] = (1, 5, 25)) -> None:
        """`pauses` come between the tries of one post. The first also comes between posts."""
        self._url, self._pauses = url, pauses
        self._lines: deque[str] = deque(maxlen=MOST_WAITING)
        self._dropped = 0
        self.sender: asyncio.Task[None] | None = None

    def post(self, line: str) -> None:
        self._dropped += len(self._lines) == MOST_WAITING
        self._lines.append(line)
        if self.sender is None or self.sender.done():
            self.sender = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        while self._lines:
            if self._dropped:
                log.warning("The webhook is too far behind: %d notices were left out.", self._dropped)
                self._dropped = 0
            lines = [self._lines.popleft()]
            left = _LONGEST_POST - len(lines[0])
            while self._lines and (left := left - len(self._lines[0]) - 1) >= 0:
                lines.append(self._lines.popleft())
            if problem := await self._send("\n".join(lines)):
                log.warning("%d notices did not reach DevPod.webhook_url: %s.", len(lines), problem)
            await asyncio.sleep(self._pauses[0])

    async def _send(self, text: str) -> str | None:
        """Post the text, and return what went wrong in the last try, if it failed."""
        body = {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        for pause in (*self._pauses, None):
            asked_to_wait = ""
            try:
                async with (
                    aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as http,
                    http.post(self._url, json=body, allow_redirects=False) as answer,
                ):
                    if 200 <= answer.status < 300:
                        return None
                    problem, asked_to_wait = f"status {answer.status}", answer.headers.get("Retry-After", "")
                    if answer.status < 500 and answer.status != HTTPStatus.TOO_MANY_REQUESTS:
                        break
            except Exception as error:
                problem = type(error).__name__
            if pause is not None:
                wanted = float(asked_to_wait) if asked_to_wait.isdecimal() else 0
                await asyncio.sleep(min(max(pause, wanted), _LONGEST_PAUSE))
        return problem
