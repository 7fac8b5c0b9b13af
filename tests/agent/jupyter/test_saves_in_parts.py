"""Saves in parts, from a real browser to a real Jupyter, with each request in turn going wrong."""

import base64
import subprocess
import sys
from contextlib import closing

import pytest

from sandbox.layout import REPO
from sandbox.ports import LOOPBACK, is_listening, url
from tests.agent.remote import background
from tests.support import wait_until
from tests.support.free_ports import free_ports

# They need no cluster, but only its tier has a browser.
pytestmark = [pytest.mark.cluster, pytest.mark.slow]

FOLDER = REPO / "images/sshd/payload/etc/jupyter"
EXTENSION = f"""
import runpy
from tornado.web import RequestHandler
parts = runpy.run_path("{FOLDER}/devpod_jupyter/parts.py")

class Forget(RequestHandler):
    def get(self):
        parts["_bodies"].clear()

def _load_jupyter_server_extension(server):
    parts["load"](server)
    server.web_app.add_handlers(".*", [("/forget", Forget)])
"""
# `mishap` decides what becomes of each request of the script's. A restart of Jupyter forgets the parts.
PAGE = """<script>
const real = fetch.bind(window);
const lost = () => Promise.reject(new TypeError("Failed to fetch"));
const mishaps = {
  lost,
  unanswered: (send) => send().then(lost),
  repeated: (send) => send().then(send),
  restarted: (send) => real("/forget").then(send),
  restartedAfter: (send) => send().then(() => real("/forget")).then(lost),
};
let count = 0, mishap = () => {};
window.fetch = (...request) => (mishaps[mishap(++count, request[0])] ?? ((send) => send()))(() => real(...request));
const put = (name, model) => {
  const body = JSON.stringify({ type: "file", ...model });
  const options = { method: "PUT", headers: { Authorization: "token t" }, body };
  return fetch(new Request(`/api/contents/${name}`, options)).then((answer) => answer.ok, (error) => error.message);
};
</script><script type="module" src="/plugins/parts.js"></script>"""
LAB = "export const PageConfig = { getBaseUrl: () => `${location.origin}/` };"
TEXT = "aé€" * 100_000
AT_THE_END = "(name) => { mishap = (_, to) => to.includes('contents') && (mishap = () => {}) && name; }"


@pytest.fixture(scope="module")
def jupyter(tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("jupyter"), free_ports(1)
    (folder / "with_parts.py").write_text(EXTENSION)
    options = (f"--ip={LOOPBACK}", f"--port={port}", "--allow-root", "--IdentityProvider.token=t")
    command = (
        sys.executable,
        "-m",
        "jupyter_server",
        *options,
        "--ServerApp.jpserver_extensions=with_parts=1",
    )
    with background(*command, cwd=folder, env={"HOME": str(folder)}, stderr=subprocess.DEVNULL):
        wait_until(lambda: is_listening(port), what="Jupyter")
        yield url(port), folder


@pytest.fixture
def file(jupyter):
    (path := jupyter[1] / "file").write_text("old")
    return path


@pytest.fixture
def page(browser, jupyter):
    with closing(browser.new_page()) as page:
        page.route("**/page", lambda route: route.fulfill(body=PAGE, content_type="text/html"))
        plugin = FOLDER / "labextensions/devpod-lab/plugins/parts.js"
        page.route("**/parts.js", lambda route: route.fulfill(path=plugin))
        page.route("**/lab.js", lambda route: route.fulfill(body=LAB, content_type="text/javascript"))
        page.goto(f"{jupyter[0]}/page")
        page.unroute_all()
        yield page


def save(page, **model):
    return page.evaluate("model => put('file', model)", model)


def send_piece(page, number, data):
    return save(page, format="base64", chunk=number, content=base64.b64encode(data).decode())


@pytest.mark.parametrize("mishap", ["lost", "unanswered", "repeated", "restarted", "restartedAfter"])
@pytest.mark.parametrize("number", [1, 2])
def test_a_save_arrives_whole(page, file, mishap, number):
    page.evaluate(f"() => {{ mishap = (count) => count === {number} && '{mishap}'; }}")
    assert save(page, format="text", content=TEXT) is True
    assert page.evaluate("count") >= number
    assert file.read_text() == TEXT


def test_a_save_that_never_gets_through_says_so_and_leaves_the_old_file(page, file):
    page.evaluate(
        "() => { mishap = (count) => count > 1 && 'lost'; performance.now = () => count * 40_000; }"
    )
    assert "was cut" in save(page, format="text", content=TEXT)
    assert file.read_text() == "old"


def test_a_save_that_was_held_up_does_not_overwrite_a_newer_one(page, file):
    page.evaluate("() => { mishap = (_, to) => to.endsWith?.('=0') && (mishap = () => {}) && 'lost'; }")
    both = "texts => Promise.all(texts.map((content) => put('file', { format: 'text', content })))"
    assert page.evaluate(both, [TEXT, "newer"]) == [True, True]
    assert file.read_text() == "newer"


@pytest.mark.parametrize("mishap", ["lost", "unanswered", "repeated"])
def test_a_piece_of_an_upload_is_appended_once(page, file, mishap):
    assert send_piece(page, 1, b"first ") is True
    page.evaluate(AT_THE_END, mishap)
    assert send_piece(page, -1, b"last") is True
    assert file.read_text() == "first last"


def test_an_upload_ends_when_nobody_knows_whether_a_piece_arrived(page, file):
    assert send_piece(page, 1, b"first ") is True
    page.evaluate(AT_THE_END, "restartedAfter")
    assert "Upload the file again" in send_piece(page, 2, b"second")
    assert file.read_text() == "first second"
