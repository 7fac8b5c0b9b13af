"""Every route and page, and what each caller gets from it. `{name}` is filled from `World`."""

from typing import NamedTuple

from devpod_spawner.client.bundle import WHEEL_NAME
from tests.access.world import API, PRIVATE

OK = "ok"

# `other` is in the owner's group, which `lead` leads. `outside_lead` leads another. `pod` is the owner's.
CALLERS = ("nobody", "revoked", "other", "outside_lead", "lead", "admin", "owner", "pod")
# fmt: off
ANYONE =        (OK,  OK,  OK,  OK,  OK,  OK,  OK,  OK)
USERS =         (403, 403, OK,  OK,  OK,  OK,  OK,  OK)
PEOPLE =        (403, 403, OK,  OK,  OK,  OK,  OK,  403)
OWNER =         (403, 403, 404, 404, 404, 404, OK,  OK)
OWNER_NOT_POD = (403, 403, 404, 404, 404, 404, OK,  403)
ANY_LEAD =      (403, 403, 403, OK,  OK,  OK,  403, 403)
OWNERS_LEAD =   (403, 403, 403, 403, OK,  OK,  403, 403)
ADMIN =         (403, 403, 403, 403, 403, OK,  403, 403)
BROWSERS =      (302, 302, OK,  OK,  OK,  OK,  OK,  302)
# fmt: on


class Row(NamedTuple):
    route: str
    answers: tuple
    body: dict | None = None


def api(route, answers, **body):
    return Row(route.replace(" ", f" {API}"), answers, body or None)


def page(route, answers, **form):
    return Row(route.replace(" ", " devpod"), answers, form or None)


WHY = {"reason": "For the test."}
BOOKED = {"gpu": "h100", "at": "{tomorrow}"}
WINDOW = {"at": "{next_year}", "duration": "1h", "dry_run": True}

TABLE = [
    page("GET ", (302,) * 8),
    page("GET /", BROWSERS),
    page("GET /pods/work", BROWSERS),
    page("GET /jobs", BROWSERS),
    page("GET /jobs/new", BROWSERS),
    page("GET /jobs/{job}", BROWSERS),
    page("GET /shared/{owner}/work/{shared_port}", (302, 302, 403, 403, 403, 403, 302, 302)),
    page("GET /disks", BROWSERS),
    page("GET /notify", BROWSERS),
    page("GET /usage", BROWSERS),
    page("GET /board", BROWSERS),
    page("GET /admin", (302, 302, 403, OK, OK, OK, 403, 302)),
    page("GET /login", BROWSERS),
    page("POST /login", PEOPLE, code="{new_user_code}", decision="approve"),
    page("GET /echo", (400,) * 8),  # open to all, for WebSockets alone
    page("PUT /echo/body", ANYONE),
    page("GET /echo/quiet", ANYONE),
    page("GET /devpodctl.pyz", ANYONE),
    page(f"GET /{WHEEL_NAME}", ANYONE),
    page(f"HEAD /{WHEEL_NAME}", ANYONE),
    page("GET /job.schema.json", ANYONE),
    page("GET /static/lib/api.js", ANYONE),
    page("HEAD /static/lib/api.js", ANYONE),
    page("GET /metrics", ADMIN),
    api("GET openapi.json", ANYONE),
    api("GET no-such-route", (404,) * 8),
    # The account
    api("POST login", ANYONE),
    api("POST login/token", ANYONE, device_code="{new_device_code}"),
    api("DELETE token", PEOPLE),
    api("GET me", USERS),
    api("GET ssh", USERS),
    api("GET keys", USERS),
    api("POST keys", PEOPLE, key="{key}"),
    api("DELETE keys/{new_key}", OWNER_NOT_POD),
    api("GET secrets", USERS),
    api("PUT secrets/variables/MINE", USERS, value="a"),
    api("DELETE secrets/variables/{new_variable}", OWNER),
    api("PUT secrets/registries/mine.invalid", USERS, username="a", password="b"),
    api("DELETE secrets/registries/{new_registry}", OWNER),
    api("GET notices", USERS),
    api("GET notify/services", USERS),
    api("GET notify/targets", USERS),
    api("POST notify/targets", PEOPLE, address="{hooks}mine", when=[]),
    api("PATCH notify/targets/{new_target}", OWNER_NOT_POD, when=[]),
    api("DELETE notify/targets/{new_target}", OWNER_NOT_POD),
    api("POST notify/targets/{new_target}/test", OWNER),
    api("GET usage", USERS),
    api("GET history", USERS),
    api("GET top", USERS),
    # What is on offer
    api("GET gpus", USERS),
    api("GET images", USERS),
    api("GET profiles", USERS),
    api("GET images/policy", USERS),
    api("GET launchers", USERS),
    api("GET limits", USERS),
    api("GET queue", USERS),
    api("GET queue/forecast?gpu=h100", USERS),
    # Dev pods
    api("GET pods", USERS),
    api("POST pods", USERS, name="{name}", **BOOKED),
    api("GET pods/work", OWNER),
    api("DELETE pods/{new_pod}", OWNER),
    api("POST pods/work/remove", (403, 403, 404, 404, 404, 404, 409, 409)),
    api("GET pods/work/extension", OWNER),
    api("POST pods/work/extend", OWNER, by="1m"),
    api("POST pods/work/resize", OWNER, cpu="600m", dry_run=True),
    api("DELETE pods/work/resize", (403, 403, 404, 404, 404, 404, 409, 409)),
    api("POST pods/work/keep", OWNER),
    api("POST pods/work/interactive", OWNER, purpose="kernel", gpu="h100", command=["true"], duration="1m"),
    api("POST pods/work/ticket", OWNER),
    api("GET shares", USERS),
    api("POST pods/work/shares", OWNER_NOT_POD, user="{guest}", port=7860),
    api("DELETE shares/{new_share}", OWNER),
    # Jobs
    api("GET jobs", USERS),
    api("POST jobs", USERS, command=["true"], **BOOKED),
    api("POST pipelines", USERS, steps=[{"name": "only", "command": ["true"], **BOOKED}]),
    api("GET jobs/{job}", OWNER),
    api("GET jobs/{job}/trials", OWNER),
    api("GET jobs/{job}/request", OWNER),
    api("GET jobs/{job}/removable-outputs", (*OWNER[:6], 409, 409)),  # it still runs
    api("GET jobs/{job}/logs", OWNER),
    api("GET jobs/{job}/log-stream", OWNER),
    api("GET jobs/{job}/extension", OWNER),
    api("POST jobs/{job}/extend", OWNER, by="1m"),
    api("POST jobs/{job}/ticket", OWNER),
    api("POST jobs/{job}/keep", OWNER),
    api("POST jobs/{waiting_job}/rerun", OWNER),
    api("POST jobs/{new_job}/cancel", OWNER),
    api("POST files", USERS),
    # Disks
    api("GET storage", USERS),
    api("GET shared-volumes", USERS),
    api("GET disks", USERS),
    api("POST disks", USERS, name="{name}", size="1Gi"),
    api(f"GET disks/{PRIVATE}", OWNER),
    api(f"POST disks/{PRIVATE}/snapshots", OWNER, name="{name}"),
    api(f"POST disks/{PRIVATE}/clone", OWNER, name="{name}"),
    api("POST disks/{new_disk}/resize", OWNER, size="2Gi"),
    api("DELETE disks/{new_disk}?confirm={new_disk}", OWNER),
    api("GET disk-snapshots", USERS),
    api(f"GET disk-snapshots/{PRIVATE}", OWNER),
    api(f"POST disk-snapshots/{PRIVATE}/restore", OWNER, to="{name}"),
    api("DELETE disk-snapshots/{new_snapshot}?confirm={new_snapshot}", OWNER),
    # The board, which this hub has turned on
    api("GET board/summary", USERS),
    api("GET board/work", USERS),
    api("GET board/nodes", USERS),
    api("GET board/timeline", USERS),
    api("GET board/queue", USERS),
    # Administration
    api("POST admin/users/{owner}/pods/work/warn", OWNERS_LEAD, **WHY),
    api("POST admin/users/{owner}/pods/work/extend", OWNERS_LEAD, by="1m", **WHY),
    api("POST admin/users/{owner}/pods/work/exempt", OWNERS_LEAD, duration=None, **WHY),
    api("POST admin/users/{owner}/pods/{new_pod}/stop", OWNERS_LEAD, **WHY),
    api("DELETE admin/users/{owner}/pods/{new_pod}", OWNERS_LEAD),
    api("POST admin/users/{new_member}/offboard", ADMIN, **WHY),
    api("POST admin/users/{new_member}/block", ADMIN, **WHY),
    api("POST admin/users/{new_blocked_member}/unblock", ADMIN, **WHY),
    api("POST admin/users/{new_deleted_member}/undelete", ADMIN, **WHY),
    api("POST admin/jobs/{job}/warn", OWNERS_LEAD, **WHY),
    api("POST admin/jobs/{job}/extend", OWNERS_LEAD, by="1m", **WHY),
    api("POST admin/jobs/{new_job}/stop", OWNERS_LEAD, **WHY),
    api("POST admin/jobs/{new_job}/cancel", OWNERS_LEAD),
    api("POST admin/queue/{waiting_job}/move", OWNERS_LEAD, to="back", **WHY),
    api("POST admin/queue/{waiting_job}/move", ADMIN, to="front", **WHY),
    api("POST admin/cull", ANY_LEAD, dry_run=True),
    api("GET admin/overview", ANY_LEAD),
    api("GET admin/summary", ANY_LEAD),
    api("GET admin/work", ANY_LEAD),
    api("GET admin/nodes", ANY_LEAD),
    api("GET admin/timeline", ANY_LEAD),
    api("GET admin/queue", ANY_LEAD),
    api("GET admin/audit", ANY_LEAD),
    api("GET admin/usage", ANY_LEAD),
    api("GET admin/history", ANY_LEAD),
    api("GET admin/blocked", ANY_LEAD),
    api("GET admin/disks", ANY_LEAD),
    api("GET admin/disks?everyone=true", ANY_LEAD),
    api("POST admin/disks/{new_left_disk}/give", ADMIN, user="{guest}", name="{name}", **WHY),
    api("DELETE admin/disks/{new_left_disk}", ADMIN),
    api("POST admin/backup", (403,) * 8, key="No role stands in for the key."),
    api("GET admin/jobs/{job}", OWNERS_LEAD),
    api("GET admin/bad-nodes", ANY_LEAD),
    api("GET admin/maintenance", ANY_LEAD),
    api("POST admin/maintenance", ADMIN, **WINDOW, nodes=["{spare_node}"], **WHY),
    api("DELETE admin/maintenance/{new_maintenance}", ADMIN),
    api("GET admin/reservations", ANY_LEAD),
    api("POST admin/reservations", ADMIN, **WINDOW, group="{group}", gpu="h100:1", **WHY),
    api("DELETE admin/reservations/{new_reservation}", ADMIN),
    api("POST admin/nodes/{spare_node}/out", ADMIN, **WHY),
    api("POST admin/nodes/{new_bad_node}/in", ADMIN, **WHY),
    api("GET admin/quotas", ANY_LEAD),
    api("POST admin/quotas", ADMIN, name="{guest}", limits={"gpus": 1}, **WHY),
    api("DELETE admin/quotas?name={new_quota}&reason=test", ADMIN),
    api("GET announcements", USERS),
    api("GET admin/announcements", ANY_LEAD),
    api("POST admin/announcements", ADMIN, message="{only_news}"),
    api("DELETE admin/announcements/{new_announcement}", ADMIN),
    api("POST admin/doctor", ADMIN),
    api("POST admin/doctor/probes", ADMIN, gpus=False, network=False),
]
