"""What the journeys of shares have in common."""

import shlex
from pathlib import Path

from playwright.sync_api import expect

from tests.support import small_app

LONG = {"timeout": 120_000}
# As JupyterLab's own terminals do it. `window.state` follows the WebSocket.
_OPEN_A_TERMINAL = """async () => {
    const { baseUrl, token } = JSON.parse(document.getElementById("jupyter-config-data").textContent);
    const headers = { Authorization: `token ${token}` };
    const { name } = await (await fetch(`${baseUrl}api/terminals`, { method: "POST", headers })).json();
    const socket = new WebSocket(`${location.origin.replace("http", "ws")}${baseUrl}terminals/websocket/${name}`);
    socket.onclose = () => (window.state = "closed");
    await new Promise((opened) => (socket.onopen = opened));
    window.state = "open";
}"""
_STATUS_WITH_THE_PAGES = """async ([path, header, option]) => {
    const config = JSON.parse(document.getElementById("jupyter-config-data").textContent);
    const value = option === "token" ? `token ${config.token}` : config[option];
    return (await fetch(config.baseUrl + path, { headers: { [header]: value } })).status;
}"""


def serve_apps(*ports):
    """A shell command that leaves the small app running on each port."""
    source = shlex.quote(Path(small_app.__file__).read_text())
    starts = [f"setsid python3 -c {source} {port} >/dev/null 2>&1 </dev/null &" for port in ports]
    ask = "python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {}))' 2>/dev/null"
    return "\n".join([*starts, *(f"until {ask.format(port)}; do sleep 0.1; done" for port in ports)])


def expect_app_to_answer(page, words):
    expect(page.locator("#state")).to_have_text("open", **LONG)
    page.get_by_label("Words").fill(words)
    page.keyboard.press("Enter")
    expect(page.locator("output")).to_have_text(words.upper(), **LONG)


def enter_jupyterlab(page, link):
    """Open a shared JupyterLab, and a terminal's WebSocket in it."""
    page.goto(link)
    page.get_by_role("button", name="Authorize").click()
    page.wait_for_selector("#jupyter-config-data", state="attached")
    page.evaluate(_OPEN_A_TERMINAL)


def jupyters_answers(page):
    """The statuses that a JupyterLab page gets with its token, and with its key for notices."""
    ways = (
        ["api/contents", "Authorization", "token"],
        ["devpod-notices/current", "X-Devpod-Key", "devpodKey"],
    )
    return [page.evaluate(_STATUS_WITH_THE_PAGES, way) for way in ways]


def expect_to_be_put_out_of_jupyterlab(page):
    page.wait_for_function("window.state === 'closed'", **LONG)
    assert jupyters_answers(page) == [403, 403]
