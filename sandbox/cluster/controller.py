"""Hands each object of a kind to a function when it changes, and again later if that fails."""

import logging
import queue
import threading
import time
from collections.abc import Callable

from kubernetes import client, watch

from sandbox.cluster.storage import Manifest

log = logging.getLogger("provisioner")
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.5, 15.0


class NotNow(Exception):
    """The object cannot be served as things stand. The text says why."""


class Controller:
    """A watch on one kind of object, with a queue of those to handle."""

    def __init__(
        self, handle: Callable[[Manifest], None], list_objects: Callable[..., object], *arguments: str
    ) -> None:
        self._handle = handle
        self._list_objects = list_objects
        self._arguments = arguments
        self._latest: dict[str, Manifest] = {}
        self._changed: queue.Queue[str] = queue.Queue()
        self._retries: dict[str, threading.Timer] = {}

    def start(self) -> None:
        for work in (self._watch, self._serve):
            threading.Thread(target=work).start()

    def _watch(self) -> None:
        """Queue each object that changes. A new watch begins with all of them, so an outage loses nothing."""
        while True:
            self._latest = {}
            try:
                for event in watch.Watch(return_type="object").stream(
                    self._list_objects, *self._arguments, resource_version="0", timeout_seconds=300
                ):
                    uid = event["raw_object"]["metadata"]["uid"]
                    if event["type"] == "DELETED":
                        self._latest.pop(uid, None)
                    else:
                        self._latest[uid] = event["raw_object"]
                        self._changed.put(uid)
            except Exception as error:
                log.warning("Watching again after: %s", error)
                time.sleep(1)

    def _serve(self) -> None:
        while True:
            uid = self._changed.get()
            if earlier := self._retries.pop(uid, None):
                earlier.cancel()
            if not (found := self._latest.get(uid)):
                continue
            try:
                self._handle(found)
            except Exception as error:
                if not isinstance(error, NotNow):
                    log.warning("Will try %s again after: %s", found["metadata"]["name"], error)
                pause = min(earlier.interval * 1.5, _LAST_RETRY_SECONDS) if earlier else _FIRST_RETRY_SECONDS
                self._retries[uid] = threading.Timer(pause, self._changed.put, (uid,))
                self._retries[uid].start()


def unless(status: int, request: Callable[..., object], *arguments: object) -> None:
    """Make a request that an earlier event may have made already."""
    try:
        request(*arguments)
    except client.ApiException as error:
        if error.status != status:
            raise


def read(what: str, request: Callable[..., object], *arguments: str) -> Manifest:
    try:
        found = request(*arguments)
    except client.ApiException as error:
        if error.status == 404:
            raise NotNow(f"{what} was not found") from None
        raise
    return dict(_CONVERTER.sanitize_for_serialization(found))


_CONVERTER = client.ApiClient()
