"""Putting notices.js in Jupyter's pages, and answering it.

Jupyter's own sign-in asks the hub every few minutes, and warnings must work with the hub down. So the
script gets a key with its page, which opens nothing but the notices and the two marks below. A page that has
outlived its pod signs in once to get the new pod's key.
"""

import hmac
import html
import json
import re
import secrets
import time
from pathlib import Path

from jupyter_server.base.handlers import APIHandler, JupyterHandler
from tornado.web import HTTPError, OutputTransform, RequestHandler, authenticated

from .apps import has_proxy
from .marks import RUN, mark
from .parts import accept_parts

APPS = ("lab", "doc", "tree", "notebooks", "edit", "consoles", "terminals")


class ScriptHandler(RequestHandler):
    def get(self, name):
        self.set_header("Content-Type", "text/javascript; charset=utf-8")
        self.set_header("Cache-Control", "no-cache")
        self.finish(Path(__file__).with_name(name).read_bytes())


class SignInHandler(JupyterHandler):
    """Opened in a hidden frame, it takes the browser through the hub's sign-in, which renews its cookies."""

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
    def initialize(self, key):
        self._key = key

    def check_xsrf_cookie(self):
        """Another site cannot send the key."""

    def prepare(self):
        if not hmac.compare_digest(self.request.headers.get("X-Devpod-Key", "").encode(), self._key.encode()):
            raise HTTPError(403)


class NoticesHandler(KeyedHandler):
    def get(self):
        try:
            notices = json.loads((RUN / "showing.json").read_bytes())
        except (OSError, ValueError):
            notices = []
        self.set_header("Cache-Control", "no-store")
        self.finish({"now": time.time(), "notices": notices})


class MarkHandler(KeyedHandler):
    def post(self, what):
        mark(what)
        self.set_status(204)


def serve_notices(web_app):
    base_url, key = web_app.settings["base_url"], _key()
    prefix = f"{base_url}devpod-notices/"
    tag = f'<script src="{html.escape(prefix)}parts.js"></script>'
    tag += f'<script type="module" id="devpod-script" src="{html.escape(prefix)}notices.js" data-key="{key}">'
    if has_proxy():
        tag += f'</script><script type="module" src="{html.escape(prefix)}apps.js">'

    class AddScript(OutputTransform):
        def __init__(self, request):
            self._is_app = request.path.removeprefix(base_url).partition("/")[0] in APPS

        def transform_first_chunk(self, status_code, headers, chunk, finishing):
            is_page = self._is_app and finishing and headers.get("Content-Type", "").startswith("text/html")
            if is_page and status_code == 200 and b'id="jupyter-config-data"' in chunk:
                chunk = chunk.replace(b"</head>", f"{tag}</script></head>".encode(), 1)
                headers["Content-Length"] = str(len(chunk))
            return status_code, headers, chunk

    web_app.transforms.insert(0, AddScript)  # before any compression
    routes = [
        (r"(notices\.js|parts\.js|apps\.js)", ScriptHandler, {}),
        ("sign-in", SignInHandler, {}),
        ("key", KeyHandler, {}),
        ("current", NoticesHandler, {"key": key}),
        ("(keep|edit)", MarkHandler, {"key": key}),
    ]
    web_app.add_handlers(".*", [(re.escape(prefix) + path, *rest) for path, *rest in routes])
    accept_parts(web_app)
    _log_quietly(web_app)


def _key():
    """Kept in a file, because open pages outlive a restart of Jupyter."""
    file = RUN / "notices-key"
    if not file.exists() or not file.stat().st_size:
        file.touch(0o600)
        file.write_text(secrets.token_hex())
    return file.read_text()


def _log_quietly(web_app):
    log_request = web_app.log_request

    def log_others(handler):
        if not isinstance(handler, (ScriptHandler, KeyedHandler)):
            log_request(handler)

    web_app.log_request = log_others
