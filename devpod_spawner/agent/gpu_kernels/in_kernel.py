"""What the relay runs inside the real kernel. It is sent as text, and leaves no name behind."""

import asyncio
import sys
import threading
import traceback
from typing import Any

LIBRARY_FOLDERS = (sys.base_prefix + "/lib", sys.prefix + "/lib", "/opt/devpod/", "<frozen")
PACKAGES = ("-packages/", "/agent/devpod_spawner/")


def carry_on(shell: Any, cells: list[str]) -> None:
    """Number the next cell as if this kernel had run the earlier ones."""
    shell.history_manager.input_hist_parsed.extend(cells)
    shell.history_manager.input_hist_raw.extend(cells)
    shell.execution_count = len(cells) + 1


def background_work(_shell: Any) -> str:
    """The threads and tasks that the kernel's end would cut short, in words."""
    frames = sys._current_frames()
    found = [
        f"the thread {thread.name}"
        for thread in threading.enumerate()
        if thread.ident in frames and _is_at_work(thread, frames[thread.ident])
    ]
    codes = (getattr(task.get_coro(), "cr_code", None) for task in asyncio.all_tasks())
    found += [f"the task {code.co_name}" for code in codes if code and _is_the_users(code)]
    return ", ".join(sorted(set(found)))


def _is_at_work(thread: threading.Thread, frame: Any) -> bool:
    if thread in (threading.main_thread(), threading.current_thread()):
        return False
    if type(thread).__module__.startswith(("ipykernel", "IPython")):
        return False
    # A pool keeps its threads when it has nothing to do.
    if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("concurrent.futures.thread", "_worker"):
        return False
    if hasattr(thread, "pending_work_items"):
        return bool(thread.pending_work_items)
    # Libraries leave daemon threads waiting, as tqdm does, and need none of them to finish.
    waits_to_call = getattr(getattr(thread, "function", None), "__code__", None)  # a Timer's
    codes = [each.f_code for each, _ in traceback.walk_stack(frame)] + [waits_to_call] * bool(waits_to_call)
    return not thread.daemon or any(map(_is_the_users, codes))


def _is_the_users(code: Any) -> bool:
    return not (
        code.co_filename.startswith(LIBRARY_FOLDERS) or any(each in code.co_filename for each in PACKAGES)
    )
