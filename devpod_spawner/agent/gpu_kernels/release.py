"""Deciding when an idle kernel gives its GPU back."""

import math
import time
from collections.abc import Callable

from devpod_spawner.agent.gpu_kernels.protocol import Json
from devpod_spawner.agent.gpu_kernels.remote import Remote
from devpod_spawner.agent.gpu_kernels.widgets import Widgets
from devpod_spawner.agent.variables.kernel import BUSY

# How often background work is looked at again, and for how long the GPU and CPU must have been quiet.
RETRY_SECONDS = 60
MOST_NAMED = 5


class Release:
    """One kernel's idle timer. It calls `on_saved` if the kernel may end, and `on_kept` with the reason if not."""

    def __init__(
        self,
        remote: Remote,
        after: float | None,
        on_saved: Callable[[Json], None],
        on_kept: Callable[[str], None],
    ) -> None:
        self._remote, self._on_saved, self._on_kept = remote, on_saved, on_kept
        self._after = math.inf if after is None else after
        self._retry = min(self._after, RETRY_SECONDS)
        self.widgets = Widgets()
        self._uses = 0
        self._due_at = math.inf

    def note_use(self) -> None:
        """Start the idle time again, and give up any attempt that is under way."""
        self._uses += 1
        self._due_at = time.monotonic() + self._after

    def attempt_if_due(self) -> None:
        if time.monotonic() < self._due_at:
            return
        # Only a cell can change what can be saved. Looking again would also use CPU, and so put off the idle cull.
        self._due_at, uses = math.inf, self._uses

        def after_the_threads(work: str | None) -> None:
            if uses != self._uses:
                return
            if work == "":
                self._remote.ask({"do": "release", "quiet_seconds": self._retry / 2}, after_the_save)
            else:
                self._try_later(f"{work} is still running" if work else "its threads could not be listed")

        def after_the_save(answer: Json) -> None:
            if uses != self._uses:
                return
            if "work" in answer or answer.get("error") == BUSY:
                self._try_later(answer.get("work"))
            elif reason := _why_not_saved(answer):
                self._on_kept(reason)
            else:
                self._on_saved(answer)

        if reason := self.widgets.reason_to_stay():
            self._on_kept(reason)
        else:
            self._remote.call("background_work", then=after_the_threads)

    def _try_later(self, reason: str | None) -> None:
        self._due_at = time.monotonic() + self._retry
        if reason:
            self._on_kept(reason)


def _why_not_saved(answer: Json) -> str | None:
    if "error" in answer or not answer["key"]:
        return f"its variables cannot be saved ({answer.get('error', 'this pod does not keep variables')})"
    if not (unsaved := answer["unsaved"]):
        return None
    names = [f"{name} ({why})" for name, why in unsaved.items()]
    more = f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else ""
    return f"it cannot save {', '.join(names[:MOST_NAMED])}{more}. Use `del` on what you no longer need"
