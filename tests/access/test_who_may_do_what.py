"""Tries each row of the table as each caller, and holds the table to the routes that are registered."""

import re
from contextlib import ExitStack
from functools import cache

import pytest
from jupyterhub.apihandlers.base import APIHandler
from jupyterhub.handlers.base import BaseHandler
from tornado.web import RequestHandler
from traitlets.config import Config

import devpod_spawner
from tests.access.table import CALLERS, OK, TABLE
from tests.access.world import API, PRIVATE, SECRET, World
from tests.support import wait_until

WRITES = ("POST", "PUT", "PATCH", "DELETE")
DISCARDS_ITS_BODY = "PUT devpod/echo/body"
STRANGERS = ("nobody", "revoked", "other", "outside_lead")


@pytest.fixture(scope="module")
def world(sandbox, hub):
    with ExitStack() as stack:
        yield World(sandbox, hub, stack)


def methods_of(handler, options=None):
    if options and "endpoints" in options:
        return set(options["endpoints"]) or {"GET"}  # none: the answer to an unknown route
    inherited = (RequestHandler, BaseHandler, APIHandler)
    return {
        method
        for method in handler.SUPPORTED_METHODS
        if all(getattr(handler, method.lower()) is not getattr(each, method.lower()) for each in inherited)
    }


def test_the_table_has_every_route_and_method(tmp_path):
    c = Config(
        {"JupyterHub": {"db_url": f"sqlite:///{tmp_path}/hub.sqlite"}, "DevPod": {"ssh": {"image": "s:1"}}}
    )
    c.DevPod.users_trust_one_another = True
    devpod_spawner.configure(c)
    routes = c.JupyterHub.extra_handlers
    tried = set()
    for row in TABLE:
        method, path = re.sub(r"\{\w+\}", "x", row.route).partition("?")[0].split()
        tried.add((method, next(pattern for pattern, *_ in routes if re.fullmatch(pattern, f"/{path}"))))
    assert tried == {(method, pattern) for pattern, *rest in routes for method in methods_of(*rest)}


def once_started(send):
    """The files pod may need longer than the hub waits for it."""
    return wait_until(lambda: "pod_starting" not in (answer := send()).text and answer, 240)


class Attempt:
    """A row with its blanks filled, each of them once."""

    def __init__(self, world, row):
        self._world = world
        blank = cache(world.__getitem__)

        def fill(value):
            if isinstance(value, dict):
                return {name: fill(each) for name, each in value.items()}
            if isinstance(value, list):
                return list(map(fill, value))
            return (
                re.sub(r"\{(\w+)\}", lambda name: blank(name[1]), value) if isinstance(value, str) else value
            )

        self.method, self.path = fill(row.route).split()
        self._is_page = not self.path.startswith(API)
        self._options = {"data" if self._is_page else "json": fill(row.body)}

    def by(self, caller):
        return once_started(lambda: self._by(caller))

    def _by(self, caller):
        world = self._world
        if self._is_page and caller in world.browsers:
            return self.from_browser(caller)
        uses_it_up = self.path == f"{API}token" and caller in world.browsers
        token = world.token_of(caller) if uses_it_up else world.tokens[caller]
        return world.with_token(token, self.method, self.path, **self._options)

    def from_browser(self, caller, headers=()):
        return self._world.browsers[caller].request(self.method, self.path, headers=headers, **self._options)


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.route.replace(API, ""))
def test_each_caller_gets_what_the_table_says(world, row):
    attempt, answers = None, {}
    for caller in CALLERS:
        # What is refused changes nothing, so the next caller is given the very same thing to try.
        attempt = attempt or Attempt(world, row)
        answers[caller] = answer = attempt.by(caller)
        attempt = None if answer.is_success else attempt

    got = {caller: OK if answer.is_success else answer.status_code for caller, answer in answers.items()}
    refusals = {caller: answer.text[:200] for caller, answer in answers.items() if answer.is_error}
    assert got == dict(zip(CALLERS, row.answers, strict=True)), refusals
    for caller, answer in answers.items():
        assert SECRET not in answer.text, caller
        if caller in STRANGERS and PRIVATE not in row.route:
            assert PRIVATE not in answer.text, caller
        if caller in STRANGERS and "{owner}" not in row.route and "/board/" not in row.route:
            assert world.owner not in answer.text, caller


@pytest.mark.parametrize(
    "row",
    [row for row in TABLE if row.route.startswith(WRITES) and row.route != DISCARDS_ITS_BODY],
    ids=lambda row: row.route.replace(API, ""),
)
def test_a_write_by_cookie_needs_the_xsrf_token_of_that_session(world, row):
    owners = row.answers[CALLERS.index("owner")]
    caller = "owner" if owners in (OK, 409) else "admin"
    attempt, of_another = Attempt(world, row), world.browsers["other"].headers["X-XSRFToken"]
    for forged in (
        {"X-XSRFToken": ""},
        {"X-XSRFToken": "", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Site": "same-site"},
        {"X-XSRFToken": of_another},
        {"X-XSRFToken": "", "Authorization": f"token {world.tokens['revoked']}"},
    ):
        answer = attempt.from_browser(caller, forged)
        assert (answer.status_code, "xsrf" in answer.text.lower()) == (403, True), forged
    answer = once_started(lambda: attempt.from_browser(caller))
    is_let_in = answer.is_success or answer.status_code == owners == 409
    assert is_let_in or re.search("carries no token|not the key", answer.text), answer.text


def test_a_new_user_is_not_taken_for_the_one_who_was_deleted_just_before(world):
    for _ in range(3):  # on a quick machine, one pair falls within a second
        deleted, name = world.new_deleted_member, world.new_member
        body = {"user": name, "port": 7860}
        shared = world.with_token(world.tokens["owner"], "POST", f"{API}pods/work/shares", json=body)
        assert shared.is_success, (deleted, shared.text)


def test_a_share_ends_when_its_guest_is_blocked(world):
    def call(caller, method, path, **body):
        answer = world.with_token(world.tokens[caller], method, API + path, json=body or None)
        assert answer.is_success, answer.text
        return answer

    guest = world.new_member
    call("owner", "POST", "pods/work/shares", user=guest, port=7860)
    assert guest in call("owner", "GET", "shares").text
    call("admin", "POST", f"admin/users/{guest}/block", reason="For the test.")
    assert guest not in call("owner", "GET", "shares").text
    at_jupyterhub = f"api/shares/{world.owner}/work"
    wait_until(
        lambda: (
            guest not in world.with_token(world.tokens["admin"], "GET", at_jupyterhub).raise_for_status().text
        )
    )
