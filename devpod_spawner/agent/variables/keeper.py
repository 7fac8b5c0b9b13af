"""Saving and restoring one kernel's variables under a key, and the `%variables` magic."""

import contextlib
import errno
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from . import notes
from .module_state import DEFINITIONS, changed_since
from .settings import read_settings
from .store import CRASHED, DISMISSED, LIBRARY_STATES, LOADING, STALE, Cancelled, Contents, Save, Store
from .surroundings import Surroundings, changed_modules, reason_to_ask, saves_for

NOT_VARIABLES = re.compile(
    r"""_{1,3} | _i{1,3} | _i?\d+ | _exit_code  # IPython's history
    | __(name|doc|package|loader|spec|cached|builtins?|\w*annotat\w+|warningregistry|session)__
    | _+(VSCODE|jupyterlab|vsc)_\w+
    | __import_\w+ | __[a-z_]+_\d\w* | \w*_\d{12,}_c\d+  # torch.compile's, which fails if it finds them taken
    """,
    re.VERBOSE,
)
# What a save may hold that is made in case there is no time for the whole one.
SMALL_BYTES = 64 * 2**20
LEFT_FOR_LATER = "it is large, and the save that was to hold it did not finish"
IMPORTS = "the imports"


class Keeper:
    """Keeps the variables of an IPython shell. Its caller sees to it that no cell runs meanwhile.

    The pickling modules are imported on first use, since every kernel's start would wait for them.
    """

    def __init__(self, shell: Any, store: Store) -> None:
        self._shell, self.store = shell, store
        self.surroundings = Surroundings()
        self.note = ""
        self.unseen: list[str] = []
        """The note's warnings until a cell shows them. A save passes them on to the next note."""
        self.base: Save | None = None
        """The save that this kernel's variables came from, or last went to."""
        self._replaces_base = False
        self.is_saved = False
        self.save_seconds = 0.0
        self._cells_settings: dict[str, Any] = {}

    def variables(self) -> dict[str, Any]:
        hidden, absent = self._shell.user_ns_hidden, object()
        return {
            name: value
            for name, value in list(self._shell.user_ns.items())
            if isinstance(name, str)
            and hidden.get(name, absent) is not value
            and not NOT_VARIABLES.fullmatch(name)
        }

    def note_change(self) -> None:
        if self.is_saved and self.base:
            self.base.mark(STALE)
        self.is_saved = False

    def has_threads(self) -> bool:
        """Whether the notebook's code is running outside its cells."""
        return any(
            each.f_globals is self._shell.user_ns
            for thread, frame in sys._current_frames().items()
            if thread not in (threading.get_ident(), threading.main_thread().ident)
            for each, _ in traceback.walk_stack(frame)
        )

    def note_settings(self) -> None:
        """Call this in the thread that runs cells. A save's own thread would not see its settings."""
        self._cells_settings = read_settings(per_thread=True)

    def survey(self) -> Contents:
        """What a save would hold. All can be saved if its `unsaved` is empty."""
        from .saving import survey

        return survey(self._shell.user_module, self.variables(), self.store.most_bytes)

    def save_in_time(self, key: str, *, interrupted: bool, give_up: Callable[[], bool]) -> Contents:
        """Save at a stop. With no earlier save to fall back on, the small variables get one of their own first."""
        if self.base:
            return self.save(key, interrupted=interrupted, give_up=give_up)
        contents = self.save(key, interrupted=interrupted, give_up=give_up, is_small=True)
        if LEFT_FOR_LATER in contents.unsaved.values():
            with contextlib.suppress(Cancelled, OSError):
                return self.save(key, interrupted=interrupted, give_up=give_up)
        return contents

    def save(
        self,
        key: str,
        *,
        interrupted: bool = False,
        give_up: Callable[[], bool] = lambda: False,
        is_small: bool = False,
    ) -> Contents:
        """Save the variables. If this raises, the earlier save is as it was."""
        from .saving import TOO_LARGE, save

        def check() -> None:
            if give_up():
                raise Cancelled

        started, variables = time.monotonic(), self.variables()
        if not variables and not self.base:
            return Contents()
        room = self.store.free_bytes()
        # With a save to fall back on, the whole of that is worth more than a part of this.
        if room < self.store.most_bytes and self._has_to_fall_back_on() and self.survey().size > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        most = min(room, self.store.most_bytes)
        is_small = is_small and most > SMALL_BYTES
        settings = self._cells_settings | read_settings(per_thread=False)
        facts: dict[str, Any] = {
            "interrupted": interrupted,
            "threads": self.has_threads(),
            "unseen": self.unseen,
        }
        with self.store.draft(key) as draft:
            main = self._shell.user_module
            contents = save(main, variables, draft, SMALL_BYTES if is_small else most, check, settings)
            for name, reason in contents.unsaved.items():
                contents.unsaved[name] = LEFT_FOR_LATER if is_small and TOO_LARGE in reason else reason
            facts |= self.surroundings.record(key, variables)
            facts["extensions"] = sorted(self._shell.extension_manager.loaded)
            made = self.store.commit(draft, contents, facts)
        # It stays as the earlier save if it has a variable that this one could not hold.
        if self.base and self._replaces_base and contents.unsaved.keys().isdisjoint(self.base.contents.names):
            self.base.remove()
        self.base, self._replaces_base, self.is_saved = made, True, True
        self.save_seconds = time.monotonic() - started
        return contents

    def _has_to_fall_back_on(self) -> bool:
        return self.base is not None and LEFT_FOR_LATER not in self.base.contents.unsaved.values()

    def open(self, key: str, *, is_clean: bool) -> None:
        """Give a new kernel its key's variables, unless it is to be clean or the user must be asked."""
        if self.store.is_off:
            return
        if not (saves := saves_for(self.store, key)):
            if reason := self.store.take_reason_for_pruning(key):
                self.note = f"This notebook's saved variables were removed {reason}."
            return
        save = saves[0]
        if save.marked(DISMISSED) is not None:
            return
        if (name := save.marked(LOADING)) is not None:
            self.note = notes.held(
                save, f"the last kernel ended while it loaded {name}, which will be left out"
            )
        elif is_clean:
            # It was not shut down in order. If it died, its user will want these.
            self.note = notes.held(save, "the kernel was restarted")
            save.mark(DISMISSED)
        elif reason := reason_to_ask(save, key):
            self.note = notes.held(save, reason)
        elif save.contents.names != [LIBRARY_STATES] or save.contents.unsaved:
            self.restore(save)
            self.unseen = self.note.splitlines()[1:-1]

    def restore(self, save: Save) -> None:
        """Restore a save over any variables of the same names, and leave a note of how it went."""
        if (name := save.marked(LOADING)) is not None:
            save.mark(CRASHED, f"{save.marked(CRASHED) or ''}{name}\n")
        try:
            self._restore(save, (save.marked(CRASHED) or "").splitlines())
        except KeyboardInterrupt:
            self.note = notes.held(save, "that was interrupted")
        except Exception as error:
            self.note = notes.held(save, f"they cannot be read ({error!r})")
        finally:
            save.unmark(LOADING)

    def _restore(self, save: Save, skip: list[str]) -> None:
        from .loading import load

        facts, contents, had_none = save.manifest, save.contents, not self.variables()
        save.mark(LOADING, IMPORTS)
        failed = self.surroundings.restore(facts | {"imports": []} if IMPORTS in skip else facts)
        with _progress(save) as on_name:
            loaded = load(self._shell.user_module, save.folder, contents.records, skip, on_name)
        self._shell.user_ns.update(loaded.values)
        for feature in (each for each in loaded.values.values() if type(each).__module__ == "__future__"):
            self._shell.compile.flags |= feature.compiler_flag
        extensions = self._shell.extension_manager.loaded
        caveats = {
            "Tensors are now on the CPU, since this kernel lacks the GPUs they were on": sorted(loaded.moved),
            **{
                caveat: [name for name in names if name in loaded.values]
                for caveat, names in contents.caveats.items()
            },
            "Variables hold a copy of these, which their modules do not share": loaded.copied,
            "Modules that have changed on disk, and whose new code is in use": changed_modules(facts),
            "Changes inside modules that are lost": changed_since(facts["module_state"]),
            "Extensions to load again": [name for name in facts["extensions"] if name not in extensions],
            "Environment variables to set again": self.surroundings.unset_variables(facts),
        }
        self.note_settings()
        # The note lists only so many, and imports would crowd out the data.
        names = sorted(loaded.values, key=lambda name: issubclass(type(loaded.values[name]), DEFINITIONS))
        self.note = notes.restored(save, names, contents.unsaved | failed | loaded.failed, caveats)
        save.unmark(DISMISSED)
        self.base, self._replaces_base, self.is_saved = save, not loaded.failed, had_none

    def command(self, key: str, words: list[str]) -> str:
        """Carry out `%variables WORDS`, and return what to say."""
        if words in (["on"], ["off"]):
            self.store.switch(on=words == ["on"])
            return f"Keeping variables is {words[0]} for all the notebooks of this workspace."
        if self.store.is_off:
            return "Keeping variables is off. To turn it on, run: %variables on"
        if not words:
            return "\n".join(filter(None, [self.note, notes.surveyed(self.survey())]))
        if words == ["save"]:
            self.note_settings()
            contents = self.save(key)
            self.note_change()  # the rest of this cell
            return "\n".join(
                [f"Saved {notes.count(contents.names)}.", *notes.reasons("Not saved", contents.unsaved)]
            )
        saves = saves_for(self.store, key)
        if words == ["forget"]:
            for save in saves:
                save.remove()
            self.base, self.is_saved = None, False
            return "This notebook's saves are removed. Its variables are saved again when the pod stops."
        if words not in (["restore"], ["restore", "earlier"]):
            return notes.USAGE
        if len(saves) < len(words):
            return "This notebook has no such save."
        self.restore(saves[len(words) - 1])
        self.note_change()
        return self.note


@contextlib.contextmanager
def _progress(save: Save) -> Any:
    """Gives a function that records which name is loading, for the next kernel to read if this one dies of it."""
    try:
        descriptor = os.open(save.folder / LOADING, os.O_WRONLY)
    except OSError:  # a full disk must not keep variables from coming back
        yield lambda name: None
        return

    def record(name: str) -> None:
        with contextlib.suppress(OSError):
            os.ftruncate(descriptor, os.pwrite(descriptor, name.encode(), 0))

    try:
        yield record
    finally:
        os.close(descriptor)
