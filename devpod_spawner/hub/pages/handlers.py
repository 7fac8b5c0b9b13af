"""Our pages. They hold no data themselves: their scripts read the API."""

import asyncio
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, get_args

from jupyterhub.handlers.base import BaseHandler
from jupyterhub.utils import url_escape_path, url_path_join
from tornado import web

from devpod_spawner.client import bundle
from devpod_spawner.client.jobs.files.keys import JOB_SCHEMA
from devpod_spawner.control.context import now
from devpod_spawner.core import names
from devpod_spawner.core.api.results import JobState
from devpod_spawner.core.errors import Queued, Refusal
from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.named_servers import forget_mere_names
from devpod_spawner.hub.pages.probes import BodySink, Echo, QuietStream
from devpod_spawner.hub.pages.shared import OpenShare
from devpod_spawner.hub.plugin import SETTINGS_KEY
from devpod_spawner.hub.running_hub import hub_user_key
from devpod_spawner.hub.throttled import Throttled
from devpod_spawner.hub.upstream.private import spawn_error


def waiting_page(user: Any, error_message: str | None) -> str | None:
    """Where the form sends a user whose pod has joined the queue. The hub tells it only the text of a failed start."""
    for server, spawner in user.spawners.items() if error_message else ():
        error = spawn_error(spawner)
        if (
            isinstance(error, RefusalError)
            and isinstance(error.refusal, Queued)
            and error_message == str(error)
        ):
            return str(url_path_join("spawn-pending", user.escaped_name, url_escape_path(server)))
    return None


class Page(Throttled, BaseHandler):
    """A page for signed-in users. Its template gets the route's `variables` and the parts of its path."""

    def initialize(self, template: str = "", **variables: Any) -> None:
        self._template, self._variables = f"devpod/{template}.html", variables

    @web.authenticated
    async def get(self, **path: str) -> None:
        self.check_access()
        self.finish(await self.render_template(self._template, **self._variables, **path))

    def check_access(self) -> None:
        """Raise an `HTTPError` if this user may not see the page."""


class ToDashboard(Throttled, BaseHandler):
    """Adds the dashboard's final slash."""

    def get(self) -> None:
        self.redirect(url_path_join(self.hub.base_url, "devpod/"))


class Dashboard(Throttled, BaseHandler):
    """The user's pods and the cluster's GPUs."""

    @web.authenticated
    async def get(self) -> None:
        plugin, user = self.settings[SETTINGS_KEY], self.current_user
        with suppress(Refusal):  # the page itself says what is wrong
            await forget_mere_names(user, await plugin.owner_of(user), plugin.database)
        page = await self.render_template(
            "devpod/dashboard.html", named_servers=self.allow_named_servers, wheel=bundle.WHEEL_NAME
        )
        self.finish(page)


class PodPage(Throttled, BaseHandler):
    """One pod's page. Unlike the hub's progress page, it still knows a waiting pod after a restart of the hub."""

    @web.authenticated
    async def get(self, name: str) -> None:
        server = names.server_of_pod(name)
        picker = url_path_join(
            self.hub.base_url, "spawn", self.current_user.escaped_name, url_escape_path(server)
        )
        self.finish(await self.render_template("not_running.html", server_name=server, spawn_url=picker))


class AdminPanel(Page):
    """The admins' page."""

    def check_access(self) -> None:
        if not self.has_scope("admin-ui"):
            raise web.HTTPError(403, "This page is for the hub's administrators.")


class Board(Page):
    """The page of who has what, on a hub that sets `queue.public`."""

    def check_access(self) -> None:
        if not self.settings[SETTINGS_KEY].settings.queue.public:
            raise web.HTTPError(
                404, "This hub does not show who has what. Its operator can set queue.public."
            )


class ApproveLogin(Page):
    """Approves a `devpodctl login`. It takes no token, only the hub's cookie. The code is typed, never linked."""

    @web.authenticated
    async def post(self) -> None:
        logins = self.settings[SETTINGS_KEY].services.logins
        code, decision = self.get_body_argument("code", ""), self.get_body_argument("decision", "")
        shown: dict[str, Any]
        try:
            shown = {"login": logins.find(code, now()), "decision": decision}
            if decision:
                logins.decide(code, hub_user_key(self.current_user) if decision == "approve" else None, now())
        except Refusal as refusal:
            self.set_status(400)
            shown = {"problem": refusal.message, "code": code[:20]}
        self.finish(await self.render_template(self._template, **shown))


class DownloadCli(Throttled):
    """Serves the client's zipapp and wheel to anyone, since a machine needs one of them to sign in."""

    async def get(self, name: str) -> None:
        self.set_header("Content-Type", "application/octet-stream")
        self.set_header("Content-Disposition", f'attachment; filename="{name}"')
        self.write(await asyncio.shield(_bundle(name, asyncio.get_running_loop())))

    head = get  # uv asks this first


@cache
def _bundle(name: str, loop: asyncio.AbstractEventLoop) -> "asyncio.Future[bytes]":
    return loop.run_in_executor(None, bundle.build_wheel if name == bundle.WHEEL_NAME else bundle.build)


class JobSchema(Throttled):
    """The JSON Schema of job files. It is open to all, since editors fetch it with no login."""

    def get(self) -> None:
        self.write(JOB_SCHEMA)


class StaticFile(web.StaticFileHandler):
    """Our scripts and styles, which browsers check for changes at each use."""

    def set_extra_headers(self, path: str) -> None:
        self.set_header("Cache-Control", "no-cache")


HANDLERS = [
    ("/devpod", ToDashboard),
    ("/devpod/", Dashboard),
    ("/devpod/pods/([^/]+)", PodPage),
    ("/devpod/jobs/?", Page, {"template": "jobs", "states": get_args(JobState)}),
    ("/devpod/jobs/new", Page, {"template": "job_form"}),
    ("/devpod/jobs/(?P<job_id>[a-z0-9-]+)", Page, {"template": "job"}),
    ("/devpod/shared/([^/]+)/([^/]+)/([^/]+)/?", OpenShare),
    ("/devpod/disks", Page, {"template": "disks"}),
    ("/devpod/notify", Page, {"template": "notify"}),
    ("/devpod/admin", AdminPanel, {"template": "admin"}),
    ("/devpod/usage", Page, {"template": "usage"}),
    ("/devpod/board", Board, {"template": "board"}),
    ("/devpod/login", ApproveLogin, {"template": "login"}),
    ("/devpod/echo", Echo),
    ("/devpod/echo/body", BodySink),
    ("/devpod/echo/quiet", QuietStream),
    (rf"/devpod/(devpodctl\.pyz|{re.escape(bundle.WHEEL_NAME)})", DownloadCli),
    (r"/devpod/job\.schema\.json", JobSchema),
    ("/devpod/static/(.*)", StaticFile, {"path": str(Path(__file__).parents[1] / "static")}),
]
