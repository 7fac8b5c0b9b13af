"""Links into a pod, and opening them on this machine."""

import os
import shutil
import subprocess
import sys
from urllib.parse import quote, urljoin

from ..errors import DevPodError
from ..models import Pod
from ..names import host_of

# Each editor's command.
EDITORS = {"vscode": "code", "cursor": "cursor", "zed": "zed"}
APPS = (*EDITORS, "code", "jupyter", "tensorboard")


def link(app: str, pod: Pod) -> str:
    if app not in APPS:
        raise DevPodError(f"There is no app '{app}'. Choose from: {', '.join(APPS)}.", "bad_usage")
    if app in EDITORS:
        prefix = "zed://ssh/" if app == "zed" else f"{app}://vscode-remote/ssh-remote+"
        return prefix + _place(pod)
    return {"code": urljoin(pod.url, "code/"), "jupyter": pod.url, "tensorboard": pod.tensorboard_url}[app]


def launch(app: str, pod: Pod) -> bool:
    """Open the pod in an app. Returns whether anything on this machine took the link."""
    if app not in EDITORS:
        return open_in_browser(link(app, pod))
    if program := shutil.which(EDITORS[app]):
        if app == "zed":
            return _run([program, f"ssh://{_place(pod)}"])
        return _run([program, "--folder-uri", f"vscode-remote://ssh-remote+{_place(pod)}"])
    if sys.platform == "win32":
        try:
            os.startfile(link(app, pod))
        except OSError:
            return False
        return True
    else:
        opener = shutil.which("open" if sys.platform == "darwin" else "xdg-open")
        return bool(opener and _has_screen() and _run([opener, link(app, pod)]))


def open_in_browser(url: str) -> bool:
    """Open a URL if there is a screen. Without one, Python's text browser would take over the terminal."""
    import webbrowser

    return (_has_screen() or bool(os.environ.get("BROWSER"))) and webbrowser.open(
        quote(url, safe=":/%@?=&#+[]")
    )


def _place(pod: Pod) -> str:
    return f"{quote(host_of(pod.name), safe='')}/{quote(pod.home.lstrip('/'))}"


def _has_screen() -> bool:
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return sys.platform in ("win32", "darwin") or bool(has_display)


def _run(command: list[str]) -> bool:
    null = subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=null, stdout=null, start_new_session=True)
    try:
        return process.wait(timeout=5) == 0
    except subprocess.TimeoutExpired:  # some commands run for as long as the editor does
        return True
