"""What the status item's dialogs ask for. These routes need Jupyter's sign-in, since the page's key only reads."""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import time
from pathlib import Path

from jupyter_server.auth import authorized
from jupyter_server.base.handlers import APIHandler
from tornado.web import HTTPError, authenticated

from .hub import POD, Refused, call_hub
from .marks import RUN
from .status import hubs_view

DEVPODCTL = "/opt/devpod/bin/devpodctl"
# Far beyond any wait in the queue, and long enough for a rerun.
COPY_SECONDS = 90 * 86400
# All that a page can have the pod's token do. `pod` is this one.
PASSED_ON = re.compile(r"GET (gpus|limits|pod)|POST (pod|jobs/[a-z0-9-]+)/extend|(POST|DELETE) pod/resize")


class ActionHandler(APIHandler):
    """The base of handlers whose refusals are shown to the user as they are."""

    auth_resource = "devpod"

    async def answer(self, work):
        try:
            answer = await work
        except Refused as refusal:
            self.set_status(409)
            answer = {"message": str(refusal)}
        self.finish(json.dumps(answer))


class HubHandler(ActionHandler):
    """Passes a request on to the hub."""

    @authenticated
    @authorized
    async def get(self, path):
        if not PASSED_ON.fullmatch(f"{self.request.method} {path}"):
            raise HTTPError(404)
        await self.answer(self._pass_on(f"pods/{POD}{path[3:]}" if path.startswith("pod") else path))

    post = delete = get

    async def _pass_on(self, path):
        answer = await call_hub(self.request.method, path, self.request.body)
        if self.request.method != "GET":
            await hubs_view.refresh()  # so that the item shows the change at once
        return answer


class JobHandler(ActionHandler):
    """Runs a saved notebook or script as a job, in its own folder."""

    @authenticated
    @authorized
    async def post(self):
        asked = {key: str(value) for key, value in (self.get_json_body() or {}).items()}
        await self.answer(_submit(Path(self.contents_manager.root_dir, asked.get("path", "")), asked))


async def _submit(file, asked):
    """Submit through devpodctl, so that the job is what `devpodctl run` in a terminal would make of it."""
    try:
        command = await asyncio.to_thread(_command_for, file, asked.get("arguments", ""))
    except OSError as error:
        raise Refused(f"{error.filename or file}: {error.strerror}.") from None
    options = [f"--{flag}={asked[flag]}" for flag in ("gpu", "for") if asked.get(flag)]
    # The pod's own login, whichever hub the user has signed in to from a terminal.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("DEVPOD_URL", "DEVPOD_TOKEN")
    }
    process = await asyncio.create_subprocess_exec(
        *(DEVPODCTL, "run", "--json", "--detach", f"--name={file.name[:200]}", *options, "--", *command),
        cwd=file.parent,
        env=environment | {"DEVPOD_CONFIG_DIR": str(RUN / "no-login")},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    printed, said = (output.decode(errors="replace") for output in await process.communicate())
    if process.returncode:
        raise Refused(json.loads(printed)["message"] if printed else f"devpodctl failed: {said[-500:]}")
    notes = [line.removeprefix("Note: ") for line in said.splitlines() if line.startswith("Note: ")]
    return {"job": json.loads(printed), "notes": notes}


def _command_for(file, arguments):
    if not file.is_file():
        raise Refused(f"{file} is not there any more. Save it, and try again.")
    if file.suffix == ".ipynb":
        return ["devpod-notebook", str(_frozen(file))]
    interpreters = {".py": "python" if shutil.which("python") else "python3", ".sh": "bash"}
    if file.suffix not in interpreters:
        raise Refused(f"{file.name} is no notebook, Python script or shell script.")
    try:
        return [interpreters[file.suffix], f"./{file.name}", *shlex.split(arguments)]
    except ValueError:
        raise Refused("The arguments have a quote that is not closed, or end in a backslash.") from None


def _frozen(notebook):
    """A copy without outputs, beside the code snapshots. Autosave would change the notebook while its job waits."""
    if not (snapshots := os.environ.get("DEVPOD_SNAPSHOTS")):
        raise Refused("This hub has no outputs disk, so a job could not keep the notebook's outputs.")
    try:
        content = json.loads(notebook.read_bytes())
        for cell in content["cells"]:
            cell.update({"outputs": [], "execution_count": None} if "outputs" in cell else {})
        content["metadata"].pop("widgets", None)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Refused(f"{notebook.name} is not a notebook's JSON. Open it, and save it again.") from None
    text = json.dumps(content)
    copy = (
        Path(snapshots).with_name("notebooks")
        / hashlib.sha256(text.encode()).hexdigest()[:16]
        / notebook.name
    )
    copy.parent.mkdir(parents=True, exist_ok=True)
    draft = copy.with_name(os.urandom(8).hex())
    draft.write_text(text)
    draft.replace(copy)
    _prune(copy.parents[1])
    return copy


def _prune(copies):
    """Remove the copies that were last sent long ago. Sending one again renews its folder's time."""
    for folder in copies.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > COPY_SECONDS:
                shutil.rmtree(folder)


def load(server):
    prefix = re.escape(f"{server.base_url}devpod-actions/")
    server.web_app.add_handlers(".*", [(f"{prefix}job", JobHandler), (f"{prefix}hub/(.+)", HubHandler)])
