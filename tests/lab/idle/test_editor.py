"""The real code-server in a pod, in Chromium: left alone it goes idle, and its reader is seen and warned."""

from contextlib import ExitStack, closing
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.agent.remote import open_ssh
from tests.support import wait_until
from tests.support.free_ports import free_ports
from tests.support.own_hub import own_hub
from tests.support.vs_code import stay_local

pytestmark = pytest.mark.slow

# The warning comes after 20 s, which is two of the git extension's rounds, and the stop long after the test.
SETTINGS = {"idle": {"sample_every": "1s", "after": "3620s", "warning": "1h"}}
CHECKOUT = """
git init -q project && cd project && seq 5000 >notes.txt && git add .
git -c user.name=A -c user.email=a@b commit -qm 1
mkdir -p ~/.local/share/code-server/User && cd ~/.local/share/code-server/User
echo '{"security.workspace.trust.enabled": false, "workbench.startupEditor": "none"}' >settings.json
"""
LOGGER = "nohup sh -c 'while date >>project/train.log; do sleep 3; done' >/dev/null 2>&1 &"


@pytest.fixture(scope="module")
def hub(sandbox):
    with own_hub(sandbox) as hub:
        hub.start(f"c.DevPod.update({SETTINGS})\nc.KubeSpawner.cmd = ['jupyterhub-singleuser']\n")
        yield hub


@pytest.fixture(params=["behind Jupyter", "over SSH"])
def editor(request, hub, browser):
    """Over SSH it is run as VS Code's Remote - SSH runs its server: a command, and a port on the same connection."""
    with hub.users() as sign_in, ExitStack() as stack:
        user = sign_in()
        url = urljoin(hub.url, user.up()["url"]) + "code/"
        user.ssh(CHECKOUT)
        user.ssh(LOGGER)
        if request.param == "over SSH":
            [port] = free_ports(1)
            command = "code-server --auth none --socket /tmp/code.sock --extensions-dir /tmp/extensions"
            server = stack.enter_context(open_ssh(user, command, f"-L127.0.0.1:{port}:/tmp/code.sock"))
            assert any("listening on" in line for line in server.stdout)
            url = f"http://127.0.0.1:{port}/"
        page = stack.enter_context(closing(hub.open_page(browser, user.name)))
        stay_local(page)
        page.goto(f"{url}?folder=/workspace/project")
        yield user, page


def test_an_untouched_editor_goes_idle_and_its_reader_is_warned_and_seen(editor):
    user, page = editor

    def activity():
        return user.pod()["activity"] or {"state": None, "stops_at": None, "detail": ""}

    def is_seen(action):
        """Waits until the pod is idle, and then until the action is what keeps it."""
        wait_until(lambda: activity()["state"] == "idle", 60, "the pod to be idle")
        wait_until(lambda: action() or "in an editor" in activity()["detail"], 30, "the person")

    page.get_by_role("treeitem", name="train.log").dblclick(timeout=120_000)
    page.get_by_role("treeitem", name="notes.txt").dblclick()
    page.keyboard.press("Control+Backquote")
    page.locator(".xterm").click()
    wait_until(lambda: user.ssh("pgrep -f '[s]hellIntegration'", check=False).stdout, 60, "the terminal")
    page.keyboard.type("top -d 0.5\n")
    wait_until(lambda: user.ssh("pgrep -x top", check=False).stdout, 60, "top")
    text = page.locator(".editor-instance .view-lines")
    page.get_by_role("tab", name="train.log").click()

    wait_until(lambda: activity()["stops_at"], 120, "the warning")
    expect(page.locator(".notification-toast", has_text="has been idle")).to_be_visible()
    expect(page.locator(".statusbar")).to_contain_text("Idle pod")
    page.get_by_role("button", name="Keep this pod").click()
    wait_until(lambda: not activity()["stops_at"], what="the pod to be kept")
    expect(page.locator(".statusbar")).not_to_contain_text("Idle pod")

    page.get_by_role("tab", name="notes.txt").click()
    text.click(position={"x": 100, "y": 30})
    is_seen(lambda: page.mouse.wheel(0, 120))
    is_seen(lambda: page.keyboard.press("x"))
