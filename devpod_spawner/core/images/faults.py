"""Why an image cannot work, where it fails before the pod's init can say so itself."""

import re
from datetime import timedelta

from devpod_spawner.core.objects import Obj, moment
from devpod_spawner.core.settings.devpod import AGENT_FOLDER

_OTHER_PROCESSOR = re.compile(
    r"exec format error|no match for platform|no image found in .* for architecture"
)
_NO_SHELL = re.compile(r'exec:? "?sh"?:? (executable file not found|failed: No such file|not found)')
_CLOSED = re.compile(r'exec: "(/[^"]+)".*permission denied')
# The wrapper's report, and the init's log or traceback.
_OURS = re.compile(rf"\A\{{|^devpod: |{AGENT_FOLDER}/agent", re.MULTILINE)
_AT_ONCE = timedelta(seconds=3)
_SOON = timedelta(seconds=60)


def runtime_fault(container: Obj, said: str) -> str | None:
    """The fault of the image, if any, going by what the node `said` of a container that it could not pull or start."""
    image = container.get("image")
    if _OTHER_PROCESSOR.search(said):
        return (
            f"The image {image} is not built for the processor of its node. "
            "Choose a build for that architecture (amd64 or arm64), or one for both."
        )
    if "argument list too long" in said.lower():
        return (
            "A variable or an argument is over the 128 KiB that Linux allows. If you keep a secret of that size, "
            "remove it: see `devpodctl secret ls`."
        )
    if _NO_SHELL.search(said):
        if any(variable["name"] == "PATH" for variable in container.get("env", ())):
            return "The variable PATH replaces the image's own, and has no shell (sh) on it. Add /bin to it."
        return f"The image {image} has no shell (sh) on its PATH. Choose one with a shell and Python 3.10 or later."
    if closed := _CLOSED.search(said):
        return (
            f"The image {image} expects root: other users cannot run its ENTRYPOINT, {closed[1]}. "
            "Choose another, or ask your administrator to let it run as root."
        )
    return None


def exit_fault(container: Obj, ended: Obj) -> str | None:
    """The fault of the image, if any, in a container that `ended`. None once our own program has run in it."""
    said, code = ended.get("message", "").strip(), ended["exitCode"]
    if ended.get("reason") == "StartError":
        return runtime_fault(container, said)
    began, finished = moment(ended.get("startedAt")), moment(ended.get("finishedAt"))
    # A clean end leaves no output to go by, and 129 to 192 are signals.
    if not (began and finished) or finished - began > (_SOON if code else _AT_ONCE) or 128 < code <= 192:
        return None
    if _OURS.search(said):
        return None
    if fault := runtime_fault(container, said):
        return fault
    if "command" in container or not any(AGENT_FOLDER in word for word in container.get("args", ())):
        return None
    output = f" Its last output: {said[-400:]}" if said else ""
    return (
        f"The ENTRYPOINT of the image {container['image']} ended (code {code}) without running the command that "
        f"it was given. Ask your administrator to set `entrypoint: false` for it in DevPod.images.{output}"
    )
