"""What really happens in the hub's namespace, as the cluster's administrator sees it."""

import base64
import json
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import httpx
import yaml

from bench.chaos.records import SeenPod
from devpod_spawner.core.objects import Node, Obj, has_ended

_GROUPS = {
    "jobs": "apis/batch/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "volumesnapshots": "apis/snapshot.storage.k8s.io/v1",
}
_NO_SERVICES = "no-services"


class Witness:
    """Watches the namespace's pods, and records the life of each."""

    def __init__(self, kubeconfig: Path, namespace: str, folder: Path) -> None:
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.server: str = cluster["server"]
        self._authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        identity, as_admin = folder / "admin.pem", self.trust()
        identity.write_bytes(
            b"".join(base64.b64decode(user[f"client-{each}-data"]) for each in ("certificate", "key"))
        )
        as_admin.load_cert_chain(identity)
        self._http = httpx.Client(base_url=self.server, verify=as_admin, trust_env=False, timeout=30)
        self._namespace, self._has_ended = namespace, False
        self._pods: dict[str, SeenPod] = {}

    def trust(self) -> ssl.SSLContext:
        trust = ssl.create_default_context(cadata=self._authority)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # asks for extensions that kubeadm leaves out
        return trust

    @contextmanager
    def watching(self) -> Iterator["Witness"]:
        threading.Thread(target=self._watch_pods, daemon=True).start()
        try:
            yield self
        finally:
            self._has_ended = True
            self._http.close()

    def pods(self) -> list[SeenPod]:
        """Return every pod that there has been, deleted ones too."""
        return list(self._pods.copy().values())

    def objects(self, kind: str) -> list[Obj]:
        found: list[Obj] = self._http.get(self._path(kind)).raise_for_status().json()["items"]
        return found

    def is_answered(self) -> bool:
        with suppress(httpx.TransportError):
            return bool(self._http.get("/version"))
        return False

    def is_down(self, node: str) -> bool:
        with suppress(httpx.HTTPError):
            return not Node.read(self._http.get(f"/api/v1/nodes/{node}").raise_for_status().json()).in_service
        return False

    def delete(self, pod: SeenPod, grace_seconds: int) -> bool:
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_seconds}
        with suppress(httpx.HTTPError):
            return self._http.request("DELETE", f"{self._path('pods')}/{pod.name}", json=options).is_success
        return False

    def forbid_services(self) -> bool:
        """Have a quota refuse every new Service, and return whether the API server took that."""
        quota = {"metadata": {"name": _NO_SERVICES}, "spec": {"hard": {"services": "0"}}}
        with suppress(httpx.HTTPError):
            return self._http.post(self._path("resourcequotas"), json=quota).status_code in (201, 409)
        return False

    def allow_services(self) -> bool:
        with suppress(httpx.HTTPError):
            return self._http.delete(f"{self._path('resourcequotas')}/{_NO_SERVICES}").status_code in (
                200,
                404,
            )
        return False

    def _path(self, kind: str) -> str:
        return f"/{_GROUPS.get(kind, 'api/v1')}/namespaces/{self._namespace}/{kind}"

    def _watch_pods(self) -> None:
        position = ""
        while not self._has_ended:
            try:
                position = self._follow(position or self._list())
            except (httpx.HTTPError, RuntimeError):  # the second once the client is closed
                position = ""
                time.sleep(0.2)

    def _list(self) -> str:
        listing = self._http.get(self._path("pods")).raise_for_status().json()
        present = {pod["metadata"]["uid"] for pod in listing["items"]}
        for pod in listing["items"]:
            self._note(pod, is_gone=False)
        for seen in self.pods():
            if seen.uid not in present and not seen.is_gone:
                self._pods[seen.uid] = replace(seen, is_gone=True, freed_by=seen.freed_by or time.time())
        return str(listing["metadata"]["resourceVersion"])

    def _follow(self, position: str) -> str:
        query = {"watch": "1", "resourceVersion": position, "timeoutSeconds": "20"}
        with self._http.stream("GET", self._path("pods"), params=query) as events:
            for event in map(json.loads, events.raise_for_status().iter_lines()):
                if event["type"] == "ERROR":
                    return ""
                self._note(event["object"], is_gone=event["type"] == "DELETED")
                position = event["object"]["metadata"]["resourceVersion"]
        return position

    def _note(self, pod: Obj, *, is_gone: bool) -> None:
        before = self._pods.get(pod["metadata"]["uid"])
        freed_by = (before and before.freed_by) or (time.time() if is_gone or has_ended(pod) else None)
        seen = SeenPod.read(pod, time.time())
        if before:
            seen = replace(seen, lease=before.lease, first_expiry=before.first_expiry or seen.first_expiry)
            seen = replace(seen, has_run=seen.has_run or before.has_run)
            seen = replace(seen, first_bound_at=before.first_bound_at or seen.first_bound_at)
            if before.in_use_until and seen.in_use_until:
                seen = replace(seen, in_use_until=min(before.in_use_until, seen.in_use_until))
        elif seen.is_resized:
            earlier = (p for p in reversed(self.pods()) if (p.kind, p.user) == (seen.kind, seen.user))
            old = next(earlier, seen)
            seen = replace(seen, lease=old.lease, first_expiry=old.first_expiry)
        self._pods[seen.uid] = replace(seen, is_gone=is_gone, freed_by=freed_by)
