"""Restoring a backup, with kubectl alone: the hub may be broken, or not yet installed."""

import getpass
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from ...core.api.results.backup import Contents
from ..errors import DevPodError
from .archive import contents_of
from .hub_pod import LOADER, claims_among, database_volumes, loader_manifest, workload_of
from .kubectl import Kubectl, Obj
from .objects import is_the_same_namespace, plan_objects

_MODULE = "devpod_spawner.store.restores"
_WAIT = "--timeout=10m"
_OPTIONS = {"hub": "--database", "devpod": "--devpod-database"}


class Restore:
    """One restore. Making it only reads, and `run` may be repeated after any failure."""

    def __init__(self, path: str, namespace: str | None, given: dict[str, str | None], *, here: bool) -> None:
        """`given` has the operator's address for each database. With `here`, this machine writes them."""
        self._backup = Path(path).read_bytes()
        self.contents = backup = contents_of(self._backup, path)
        self.namespace, self.places = namespace or backup.namespace, places_of(backup, given)
        self._kubectl = kubectl = Kubectl(self.namespace)
        self.context = kubectl("config", "view", "--output=jsonpath={.current-context}") or "of this pod"

        workload = workload_of(backup)
        self._running = kubectl.get(workload) if workload else None
        self.workload = workload if self._running else None
        """What runs the hub now, if anything in the namespace does."""
        hub = self._running["spec"]["template"] if self._running else backup.hub_pod
        files = [place for place in self.places.values() if "://" not in place]
        volumes = database_volumes(hub, files) if hub else []
        self._hubs_claims, self._loader = claims_among(volumes), None
        if hub and not here:
            if lost := [file for file in files if not database_volumes(hub, [file])]:
                raise DevPodError(f"{lost[0]} is on none of the hub's volumes. Give --database.", "bad_usage")
            # Only an installed hub's other volumes exist. One may hold the database's certificate.
            self._loader = loader_manifest(hub, hub["spec"].get("volumes", []) if self._running else volumes)
        elif hub and files:
            raise DevPodError("The SQLite files are on the hub's volume. Leave out --here.", "bad_usage")
        elif not importlib.util.find_spec(_MODULE.rpartition(".")[0]):
            raise DevPodError("This takes the devpodctl that is installed with the hub.", "bad_usage")

        secrets = kubectl.all("secrets")
        self.is_in_place = is_the_same_namespace(backup, secrets)
        # Volumes take rights over the whole cluster, which a restore in place can do without.
        free = {} if self.is_in_place else kubectl.all("persistentvolumes")
        claims = kubectl.all("persistentvolumeclaims")
        self.objects = plan_objects(backup, self.namespace, secrets, claims, free, self._hubs_claims)

    def run(self, reason: str, say: Callable[[str], None]) -> list[str]:
        """Restore, and return the folders in which the SQLite files that were replaced are kept."""
        kubectl = self._kubectl
        if not (self.is_in_place or kubectl.get(f"namespace/{self.namespace}")):
            kubectl("create", "namespace", self.namespace)
        if self._loader:
            kubectl("delete", "pod", LOADER, "--ignore-not-found")
        if self.workload and self._running:
            say("Stopping the hub. Pods, jobs and open SSH sessions go on.")
            kubectl("scale", self.workload, "--replicas=0")
        try:
            self._await_the_hubs_end()
            kubectl.send("replace", self.objects.volumes)
            kubectl.send("create", [*self.objects.claims, *self.objects.secrets])
            say("Writing the databases.")
            kept: list[str] = json.loads(self._write_databases(reason))
        except DevPodError as error:
            stopped = f" Or start the hub: kubectl scale -n {self.namespace} {self.workload} --replicas=1"
            advice = f"Mend that and restore again.{stopped if self.workload else ''}"
            raise DevPodError(f"{error.message}\n{advice}", error.reason) from None
        if self.workload:
            say("Starting the hub.")
            kubectl("scale", self.workload, "--replicas=1")
            kubectl("rollout", "status", self.workload, _WAIT)
        return kept

    def _await_the_hubs_end(self) -> None:
        labels = self._running["spec"]["selector"]["matchLabels"] if self._running else None
        for name, pod in self._kubectl.all("pods").items():
            if pod["status"].get("phase") in ("Succeeded", "Failed"):
                continue
            if labels and labels.items() <= pod["metadata"].get("labels", {}).items():
                self._kubectl("delete", "pod", name, "--ignore-not-found", _WAIT)
            elif self._hubs_claims & claims_among(pod["spec"].get("volumes", [])):
                raise DevPodError(f"The pod {name} has the hub's volume. Stop it.", "disk_in_use")

    def _write_databases(self, reason: str) -> str:
        detail = f"The backup of {self.contents.taken_at[:16].replace('T', ' ')} UTC"
        entry = {"actor": f"the operator {getpass.getuser()}", "reason": reason, "detail": detail}
        arguments = {"places": self.places, "password": os.environ.get("PGPASSWORD"), "entry": entry}
        given = json.dumps(arguments).encode() + b"\n" + self._backup
        return self._in_a_pod(self._loader, given) if self._loader else _here(given)

    def _in_a_pod(self, manifest: Obj, given: bytes) -> str:
        kubectl = self._kubectl
        kubectl.send("create", [manifest])
        try:
            kubectl("wait", "--for=condition=Ready", f"pod/{LOADER}", _WAIT)
            return kubectl("exec", "--stdin", LOADER, "--", "python3", "-m", _MODULE, given=given)
        finally:
            kubectl("delete", "pod", LOADER, "--ignore-not-found")


def _here(given: bytes) -> str:
    done = subprocess.run([sys.executable, "-m", _MODULE], input=given, capture_output=True, check=False)
    if done.returncode:
        raise DevPodError(done.stderr.decode(errors="replace").strip(), "not_restored")
    return done.stdout.decode()


def places_of(backup: Contents, given: dict[str, str | None]) -> dict[str, str]:
    """Where each database goes. PostgreSQL's address is never assumed, or a trial would replace the real one."""
    places, old = dict[str, str](), backup.databases
    if given.get("devpod") and "devpod" not in old:
        raise DevPodError("This backup has one database. Leave out --devpod-database.", "bad_usage")
    for name in sorted(old, reverse=True):
        was, place = old[name], (given.get(name) or "").removeprefix("sqlite:///")
        if was is None and not place.startswith(("postgresql://", "postgresql+")):
            raise DevPodError(
                f"This backup is of PostgreSQL. Give {_OPTIONS[name]} postgresql://USER@HOST/NAME, "
                "with the password in PGPASSWORD.",
                "bad_usage",
            )
        if was and place and not place.startswith("/"):
            raise DevPodError(
                f"This backup is of SQLite, so {_OPTIONS[name]} takes a whole path.", "bad_usage"
            )
        if was and name == "devpod" and was == _beside(old["hub"]):
            was = _beside(places["hub"])
        places[name] = place or was or ""
    if len(set(places.values())) < len(places):
        raise DevPodError("This backup has two databases, and each needs a place of its own.", "bad_usage")
    return places


def _beside(hubs: str | None) -> str | None:
    """Where our file is unless DevPod.db_url says otherwise."""
    return hubs and str(PurePosixPath(hubs).with_name("devpod.sqlite"))
