"""The routes from which the lab extension reads the pod's notices, and marks activity.

Jupyter's own sign-in asks the hub every few minutes, and warnings must work with the hub down. So the
extension gets a key with its page, which opens nothing but the notices, the status and the two marks below. A page
that has outlived its pod signs in once to get the new pod's key.
"""

import hmac
import json
import re
import secrets
import time

from jupyter_server.base.handlers import APIHandler, JupyterHandler
from tornado.log import access_log
from tornado.web import HTTPError, RequestHandler, authenticated

from .lab import page_config
from .marks import RUN, mark

KEY = RUN / "notices-key"


class SignInHandler(JupyterHandler):
    """Takes a hidden frame through the hub's sign-in, which renews the browser's cookies."""

    @authenticated
    def get(self):
        self.xsrf_token  # noqa: B018  (reading it sets its cookie)
        self.set_header("Cache-Control", "no-store")
        self.set_header("Content-Security-Policy", "frame-ancestors 'self'")
        self.finish()


class KeyHandler(APIHandler):
    """Gives the key to a page that Jupyter knows as its owner's."""

    @authenticated
    def post(self):
        self.finish(json.dumps({"key": _key()}))


class KeyedHandler(RequestHandler):
    """The base of handlers that take the page's key in place of Jupyter's sign-in."""

    def check_xsrf_cookie(self):
        """Check nothing, since another site cannot send the key."""

    def prepare(self):
        if not hmac.compare_digest(
            self.request.headers.get("X-Devpod-Key", "").encode(),
            self.settings["page_config_data"]["devpodKey"].encode(),
        ):
            raise HTTPError(403)


class NoticesHandler(KeyedHandler):
    """Gives the notices to show, and the pod's time."""

    def get(self):
        try:
            notices = json.loads((RUN / "showing.json").read_bytes())
        except (OSError, ValueError):
            notices = []
        self.set_header("Cache-Control", "no-store")
        self.finish({"now": time.time(), "notices": notices})


class MarkHandler(KeyedHandler):
    """Records typing, or a click on "Keep this pod"."""

    def post(self, what):
        mark(what)
        self.set_status(204)


def load(server):
    page_config(server)["devpodKey"] = _key()
    routes = [("sign-in", SignInHandler), ("key", KeyHandler)]
    server.web_app.add_handlers(".*", [(_prefix(server) + path, handler) for path, handler in routes])
    add_keyed_route(server, "current", NoticesHandler)
    add_keyed_route(server, "(keep|edit)", MarkHandler)


def renew_key(server):
    """Void the key that a guest's page was given. The owner's pages fetch the new one."""
    KEY.unlink(missing_ok=True)
    page_config(server)["devpodKey"] = _key()


def add_keyed_route(server, path, handler):
    server.web_app.add_handlers(".*", [(_prefix(server) + path, handler)])
    # Each open tab would add a line every few seconds.
    polls = re.compile(f"{_prefix(server)}{path} ")
    access_log.addFilter(lambda record: not polls.search(record.getMessage()))


def _prefix(server):
    return re.escape(f"{server.base_url}devpod-notices/")


def _key():
    """The pod's key. It is kept in a file, because open pages outlive a restart of Jupyter."""
    if not KEY.exists() or not KEY.stat().st_size:
        KEY.touch(0o600)
        KEY.write_text(secrets.token_hex())
    return KEY.read_text()
