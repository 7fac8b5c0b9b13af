"""The checks of `devpodctl doctor`. None of them raises, needs a login, or changes a setting."""

import os
from collections.abc import Callable, Iterator

from ..config import Login, base_url, find_login
from ..errors import DevPodError
from ..models.doctor import Finding
from ..text import stay_quiet
from ..transport.hub import Hub
from .account import HUB, LOGIN, check_hub, check_hubs_cluster, check_login
from .cluster import check_cluster
from .front import FrontCheck
from .jupyter import check_jupyter
from .keys import KEYS, check_keys
from .ssh import check_ssh
from .websockets import WEBSOCKET, check_websocket, running_pod, users_base

# Short, since a hub that does not answer is one of the things to find.
TIMEOUT_SECONDS = 15.0


def usual_login(url: str | None, ca_file: str | None) -> Login:
    """The login that other commands would use, except that one without a token will do."""
    url = url and base_url(url)
    try:
        login = find_login(url)
    except DevPodError:
        login = find_login(url, needs_token=False)
    login.ca_file = os.path.abspath(ca_file) if ca_file else login.ca_file
    return login


def run_checks(
    find: Callable[[], Login],
    *,
    deep: bool,
    timeout: float = TIMEOUT_SECONDS,
    report: Callable[[str], None] = stay_quiet,
) -> Iterator[Finding]:
    try:
        login = find()
    except DevPodError as error:
        check = HUB if error.reason == "bad_url" else LOGIN
        yield check.failed(error, "Run: devpodctl doctor https://hub.example.org, with your hub's address.")
        yield from _without_a_hub()
        return
    findings = check_hub(login, timeout)
    yield from findings
    if any(each.status == "fault" for each in findings):
        yield LOGIN.needs("a hub")
        yield from _without_a_hub()
        return

    findings, user = check_login(login, timeout)
    yield from findings
    hub = Hub(login if user else Login(login.url, None, login.ca_file), timeout)
    if user:
        yield from check_hubs_cluster(hub)
    findings, usable_keys = check_keys(hub) if user else ([KEYS.needs("a login")], [])
    yield from findings
    pod = running_pod(hub) if user else None
    findings = check_websocket(hub, pod)
    yield from findings
    gets_through = all(each.status == "ok" for each in findings)
    # A pod reaches the hub past any ingress.
    front = FrontCheck(hub, users_base(hub), deep=deep) if gets_through and login.source != "pod" else None
    yield from check_ssh(hub if user else None, pod if gets_through else None, usable_keys)
    if user and pod:
        yield from check_jupyter(hub)
    if user:
        yield from check_cluster(hub, user, report, deep=deep)
    if front:
        yield from front.findings(report)


def _without_a_hub() -> Iterator[Finding]:
    yield KEYS.needs("a hub")
    yield WEBSOCKET.needs("a hub")
    yield from check_ssh(None, None, [])
