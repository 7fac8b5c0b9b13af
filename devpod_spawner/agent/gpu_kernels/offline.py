"""Answering what editors ask by themselves while there is no real kernel, so that none of it takes a GPU."""

import builtins
import codeop
import contextlib
import keyword
import platform
import re
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Any

from devpod_spawner.agent.gpu_kernels.protocol import VERSION, Json, Message, error

NO_KERNEL = error("NoGpuKernel", "This kernel holds no GPU now. Running a cell takes one.")
READS_THE_CODE = ("complete_request", "inspect_request")
MOST_CELLS_READ = 200

_reading = threading.Lock()  # Jedi is not safe for threads


def kernel_info(title: str) -> Json:
    """It names no feature: a debugger's or a subshell's state would end with each release."""
    language = {
        "name": "python",
        "version": platform.python_version(),
        "mimetype": "text/x-python",
        "file_extension": ".py",
        "codemirror_mode": {"name": "ipython", "version": sys.version_info.major},
        "pygments_lexer": "ipython3",
        "nbconvert_exporter": "python",
    }
    return {
        "status": "ok",
        "protocol_version": VERSION,
        "implementation": "ipython",
        "implementation_version": "",
        "language_info": language,
        "banner": f"Python {platform.python_version()} on {title}, which it holds only while you compute.",
        "help_links": [],
        "debugger": False,
    }


def answer(request: Message) -> Json:
    match request.kind:
        case "comm_info_request":
            return {"status": "ok", "comms": {}}
        case "history_request":
            return {"status": "ok", "history": []}
        case "is_complete_request":
            return _is_complete(str(request.content.get("code")))
    return NO_KERNEL


def read_the_code(request: Message, cells: Sequence[str], variables: Sequence[str]) -> Json:
    """Complete or explain a name from the text of the cells that have run, with IPython's Jedi. It takes seconds."""
    code = str(request.content.get("code"))
    cursor = request.content.get("cursor_pos", len(code))
    typed = re.split(r"\W", code[:cursor])[-1]
    # The variables are for those that came from an earlier pod, whose cells we never saw.
    source = "\n".join([*(f"{name} = _" for name in variables), *cells[-MOST_CELLS_READ:], code[:cursor]])
    is_completion = request.kind == "complete_request"
    is_a_name = is_completion and not code[:cursor].endswith(f".{typed}")
    # JupyterLab waits one second, and Jedi's first answer takes longer.
    if found := [name for name in variables if is_a_name and typed and name.startswith(typed)]:
        found += [name for name in (*keyword.kwlist, *dir(builtins)) if name.startswith(typed)]
    else:
        with contextlib.suppress(Exception), _reading:  # it is missing, or fails on this code
            import jedi

            script = jedi.Script(source)
            found = [each.name for each in script.complete()] if is_completion else _help(script)
    if is_completion:
        place = {"cursor_start": cursor - len(typed), "cursor_end": cursor}
        return {"status": "ok", "matches": found, "metadata": {}, **place}
    data = {"text/plain": found[0]} if found else {}
    return {"status": "ok", "found": bool(found), "data": data, "metadata": {}}


def _help(script: Any) -> list[str]:
    return [text for each in script.infer() or script.get_signatures() if (text := each.docstring())]


def _is_complete(code: str) -> Json:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            is_whole = codeop.compile_command(code, symbol="exec") is not None
    except (SyntaxError, ValueError, OverflowError):
        return {"status": "invalid"}  # a console then runs it, which suits IPython's own syntax too
    if is_whole and not re.search(r"\n[ \t]+\S.*\Z", code):
        return {"status": "complete"}
    return {"status": "incomplete", "indent": "    "}
