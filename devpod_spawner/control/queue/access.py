"""Keeping waiting work from starting with access that its owner has lost since they asked."""

from collections.abc import Mapping

from devpod_spawner.cluster.pacing import yielding
from devpod_spawner.control.context import Context
from devpod_spawner.control.users.access import Access
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.pods.group_privileges import Privilege, lost_privilege, privileges_of
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.users.people import Person
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job

_ByType = Mapping[str | None, list[Privilege]]


class QueueAccess:
    """A gate of the queue. What it holds keeps waiting, so nothing is lost if the access comes back."""

    def __init__(self, context: Context, access: Access) -> None:
        self._context, self._access = context, access
        self._privileges: dict[str, _ByType] = {}
        self._jobs_seen = -1
        self._people: Mapping[str, Person] = {}

    def why_held(self, item: QueueItem) -> Refusal | None:
        if bar := self._access.bar(item.owner):
            return Refusal("no_access", f"It waits until its owner has access again. {bar.message}")
        # A waiting pod is described anew at its turn, and a job that is not known yet was checked just now.
        if not (person := self._people.get(item.owner)):
            return None
        by_type, groups = (
            self._privileges.get(item.sweep or item.id, {}),
            self._context.settings.queue.booking_groups,
        )
        booking = [Privilege("a booking", groups)] if item.request.at and groups else []
        # The plan passes over a GPU type that its owner has lost, so one that is left is enough.
        needed = ([*by_type.get(form.gpu_type, ()), *booking] for form in item.request.forms)
        if all(lost := [lost_privilege(each, person.groups) for each in needed]):
            return Refusal(
                "no_access",
                f"It was submitted with {lost[0]}, and waits until you are one again. "
                "To go without, cancel it and submit it anew.",
            )
        return None

    async def reconcile(self) -> None:
        """Read the privileges that jobs need. Running ones count too, as they may go back to the queue."""
        context = self._context
        if (version := context.jobs_changed.version) != self._jobs_seen:
            privileges = {}
            async for job in yielding(await context.db.run(context.active_jobs.read)):
                if job.id in self._privileges:
                    privileges[job.id] = self._privileges[job.id]
                elif not job.sweep_id:
                    privileges[job.id] = await self._read_privileges(job)
            self._privileges, self._jobs_seen = privileges, version
        if any(self._privileges.values()) or context.settings.queue.booking_groups:
            self._people = await context.directory.everyone()

    async def _read_privileges(self, job: Job) -> _ByType:
        request, template = await self._context.db.run(stored.request_and_template, job)
        try:
            return {
                each.get("gpu_type"): found
                for each in (template, *template.get("alternatives", ()))
                if (found := privileges_of(each["pod"], self._context.settings, request.get("image") or ""))
            }
        except LookupError:  # it has ended since it was listed, or has a pod that no launch would accept
            return {}
