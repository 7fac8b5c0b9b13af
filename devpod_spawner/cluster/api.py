"""Calls to the Kubernetes API, in plain JSON. Only this module knows its HTTP statuses."""

import asyncio
import json
import logging
import random
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from kubernetes_asyncio.client import ApiClient

from devpod_spawner.core.errors import Outage, Refusal, Transient
from devpod_spawner.core.hardware.capacity import quota_exceeded
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.pods.security import forbidden_extra
from devpod_spawner.core.units import parse_quantity

log = logging.getLogger("JupyterHub.devpod")

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=15)
_PAUSES_WHILE_IT_IS_AWAY = (0.2, 1.0)
_PAUSES_WHILE_IT_IS_CROWDED = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_MOST_SECONDS_OF_PAUSES = 30
# Writes under one quota race to update its count, and the loser is refused (kubernetes/kubernetes 67761).
_LOST_THE_RACE_FOR_A_QUOTA = re.compile(r"Operation cannot be fulfilled on \w*resourcequotas")


@dataclass(frozen=True)
class Kind:
    """A kind of Kubernetes object, by its place in the API's paths."""

    plural: str
    group: str = "api/v1"


NODES = Kind("nodes")
PODS = Kind("pods")
CLAIMS = Kind("persistentvolumeclaims")
VOLUMES = Kind("persistentvolumes")
SECRETS = Kind("secrets")
SERVICES = Kind("services")
EVENTS = Kind("events")
QUOTAS = Kind("resourcequotas")
LIMIT_RANGES = Kind("limitranges")
JOBS = Kind("jobs", "apis/batch/v1")
NETWORK_POLICIES = Kind("networkpolicies", "apis/networking.k8s.io/v1")
STORAGE_CLASSES = Kind("storageclasses", "apis/storage.k8s.io/v1")


class Missing(Refusal):
    """The object does not exist."""


class Conflict(Transient):
    """An object of that name exists, or it has changed since it was read."""


class QuotaExceeded(Refusal):
    """A ResourceQuota does not allow the object."""


class QuotaFull(QuotaExceeded, Transient):
    """A ResourceQuota has no room for the object now, but would have once other work has ended."""


class Rejected(Refusal):
    """The API server will not have this object. `said` is its own message."""

    def __init__(self, why: Refusal, said: str) -> None:
        super().__init__(why.reason, why.message, why.field)
        self.said = said


class Unavailable(Transient):
    """The hub cannot use Kubernetes just now: either `NoAnswer` or `Forbidden`."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(
            "cluster_unavailable",
            f"The hub cannot use Kubernetes just now ({cause}). Running pods are not affected. "
            "Try again shortly, and tell your administrator if it lasts.",
        )
        self.cause, self.retry_after = cause, retry_after


class Forbidden(Unavailable):
    """The hub's account lacks the right."""


class NoAnswer(Unavailable, Outage):
    """The API server gave no answer, or none that says anything about the request."""


class KubernetesApi:
    """A client for one namespace, which raises a `Refusal` for each failure."""

    def __init__(self, client: ApiClient, namespace: str) -> None:
        self._client = client
        self.namespace = namespace
        self.before_create: Callable[[Kind, Obj], Obj] = lambda _, manifest: manifest
        """Returns what is sent in place of a manifest, which it must not change."""

    async def close(self) -> None:
        await self._client.close()

    def path(self, kind: Kind, name: str = "", *, everywhere: bool = False) -> str:
        scope = "" if everywhere else f"/namespaces/{self.namespace}"
        return f"/{kind.group}{scope}/{kind.plural}/{name}".rstrip("/")

    async def read(self, kind: Kind, name: str) -> Obj | None:
        try:
            return await self.call("GET", self.path(kind, name))
        except Missing:
            return None

    async def create(self, kind: Kind, manifest: Obj, *, dry_run: bool = False) -> Obj:
        manifest = self.before_create(kind, manifest)
        return await self.call("POST", self.path(kind), {"dryRun": "All"} if dry_run else {}, manifest)

    async def ensure(self, kind: Kind, manifest: Obj) -> Obj:
        """Create the object, or return the one that has its name."""
        with suppress(Conflict):
            return await self.create(kind, manifest)
        # It may have been deleted since.
        return await self.read(kind, manifest["metadata"]["name"]) or await self.create(kind, manifest)

    async def patch(self, kind: Kind, name: str, changes: Obj) -> Obj:
        return await self.call("PATCH", self.path(kind, name), body=changes)

    async def delete(self, kind: Kind, obj: Obj, *, grace_seconds: int | None = None) -> None:
        """Delete the object by its uid, so that a stale cache never costs a newer one of the same name."""
        options: Obj = {"preconditions": {"uid": obj["metadata"]["uid"]}, "propagationPolicy": "Background"}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        try:
            await self.call("DELETE", self.path(kind, obj["metadata"]["name"]), body=options)
        except (Missing, Conflict):
            log.debug("%s/%s was already gone", kind.plural, obj["metadata"]["name"])

    async def call(
        self, method: str, path: str, query: Mapping[str, str] = {}, body: Obj | None = None
    ) -> Obj:
        """Make a call. One that was turned away is repeated, never sooner than the server asks."""
        tries, paused = 0, 0.0
        while True:
            try:
                return await self._call_once(method, path, query, body)
            except _Busy as busy:
                if tries >= len(busy.pauses) or paused + busy.retry_after > _MOST_SECONDS_OF_PAUSES:
                    raise
                # Callers that lost one race together would otherwise meet again.
                pause = busy.retry_after + busy.pauses[tries] * random.uniform(0.5, 1)
            await asyncio.sleep(pause)
            tries, paused = tries + 1, paused + pause

    async def _call_once(self, method: str, path: str, query: Mapping[str, str], body: Obj | None) -> Obj:
        async with self._request(method, path, query, body, _REQUEST_TIMEOUT) as response:
            with _network_errors():
                answer: Obj = json.loads(await response.read())
        return answer

    async def stream(
        self, path: str, query: Mapping[str, str], *, silence: float | None
    ) -> AsyncGenerator[bytes, None]:
        timeout = aiohttp.ClientTimeout(sock_connect=15, sock_read=silence)
        async with self._request("GET", path, query, None, timeout) as response:
            while True:
                with _network_errors():
                    chunk = await response.content.readany()
                if not chunk:
                    return
                yield chunk

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: Obj | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with _network_errors():
            response = await self._client.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Accept": "application/json, */*", "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=timeout,
            )
        async with response:
            if response.status >= 400:
                with _network_errors():
                    text = await response.text(errors="replace")
                raise _translate(method, response.status, text, response.headers.get("Retry-After", ""))
            yield response


class _Busy(NoAnswer):
    """The API server turned the call away unseen, so it is safe to repeat."""

    def __init__(self, cause: str, retry_after: float, pauses: Sequence[float]) -> None:
        super().__init__(f"it is busy: {cause}", retry_after)
        self.pauses = pauses


@contextmanager
def _network_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
        raise NoAnswer(f"no answer: {type(error).__name__}") from error


def _translate(method: str, status: int, body: str, retry_after: str) -> Refusal:
    try:
        details: Any = json.loads(body)
        said, reason = str(details["message"]), details.get("reason")
    except (ValueError, KeyError, TypeError):
        said, reason = f"HTTP {status}", None
    seconds = int(retry_after) if retry_after.isdecimal() else 0
    if status == 404:
        return Missing("not_found", f"Kubernetes says: {said}.")
    # A name that is taken has the reason AlreadyExists.
    if status == 409 and (
        _LOST_THE_RACE_FOR_A_QUOTA.search(said) or (method, reason) == ("POST", "Conflict")
    ):
        return _Busy(said[:300], seconds, _PAUSES_WHILE_IT_IS_CROWDED)
    if status == 409:
        return Conflict("conflict", f"Kubernetes says: {said}. Try again.")
    # After any other server error, a write may have been carried out.
    if status in (429, 503) or (seconds and status >= 500 and method == "GET"):
        pauses = _PAUSES_WHILE_IT_IS_CROWDED if seconds else _PAUSES_WHILE_IT_IS_AWAY
        return _Busy(f"HTTP {status}", seconds, pauses)
    # A new ResourceQuota refuses everything until Kubernetes has counted what is in use.
    if status >= 500 or status in (401, 410) or "status unknown for quota" in said:
        return NoAnswer(said[:300], seconds)
    if quota := re.search(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)", said):
        return _over_quota(quota[1], *(dict(re.findall(r"([^,=]+)=([^,]+)", p)) for p in quota.groups()[1:]))
    if re.search(r"cannot \w+ resource", said):
        return Forbidden(f"the hub lacks a permission that the devpod-spawner chart grants: {said}")
    usual = Refusal("rejected_by_cluster", f"Kubernetes refused it: {said[:600]}. Tell your administrator.")
    return Rejected(forbidden_extra(said) or usual, said)


def _over_quota(quota: str, asked: dict[str, str], used: dict[str, str], limit: dict[str, str]) -> Refusal:
    too_large = [name for name in asked if parse_quantity(asked[name]) > parse_quantity(limit[name])]
    name = next(iter(too_large or asked))
    why = quota_exceeded(quota, name.removeprefix("requests."), asked[name], used[name], limit[name])
    return (QuotaExceeded if too_large else QuotaFull)(why.reason, why.message)
