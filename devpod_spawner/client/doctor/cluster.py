"""An admin's checks. The hub runs them with its own credentials, so no kubeconfig is needed."""

from collections.abc import Callable, Iterator

from ..config import Config
from ..errors import DevPodError, NotSignedIn, Unreachable
from ..models import User
from ..models.doctor import Finding
from ..transport.hub import Hub
from .findings import Check, cause_and_advice

CLUSTER = Check("cluster")

# Longer than the hub waits for a Kubernetes that does not answer.
_TIMEOUT_SECONDS = 90.0


def check_cluster(hub: Hub, user: User, report: Callable[[str], None], *, deep: bool) -> Iterator[Finding]:
    """Have the hub run an admin's checks. One who is no admin, and asked for no probes, gets no findings."""
    login = hub.login
    as_admin = f"Run: devpodctl login --admin {login.url}"
    # What was asked for by name and cannot be done must not pass for a clean result.
    not_done = CLUSTER.fault if deep else CLUSTER.skipped
    if login.source == "pod":
        if deep or user.admin:
            message = "The cluster was not checked: a pod's token cannot act as an admin."
            yield not_done("not_admin", message, "Run this on your own machine.")
        return
    try:
        admin_login = Config().admin_login(login.url) if login.source == "saved" else None
        if admin_login:
            admin_login.ca_file = login.ca_file
        admin = Hub(admin_login or login, max(hub.timeout, _TIMEOUT_SECONDS))
        yield from map(Finding.from_json, admin.call("POST", "admin/doctor", {}))
        if deep:
            report("Running probe pods. This takes half a minute, and at most four.")
            yield from _probes(admin)
    except NotSignedIn:
        yield not_done("not_admin", "The cluster was not checked: your admin login has ended.", as_admin)
    except DevPodError as error:
        if error.reason != "forbidden":
            yield CLUSTER.failed(error, "Run this again. If it lasts, see the hub's log.")
        elif deep or user.admin:
            message = f"The cluster was not checked. {cause_and_advice(error)[0]}"
            yield not_done(
                "not_admin", message, as_admin if user.admin else "Ask an administrator to run this."
            )


def _probes(admin: Hub) -> Iterator[Finding]:
    for record in admin.stream_records("POST", "admin/doctor/probes", {}):
        if record.get("end"):
            return
        if record.get("finding"):
            yield Finding.from_json(record["finding"])
    raise Unreachable("The probes were cut short.")
