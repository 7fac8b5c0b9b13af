"""What a case is given to run with."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from sandbox.embedded import Embedded, temporary_sandbox
from sandbox.host.tools import install_tools
from tests.support.cluster import Sandbox


class Setting:
    """The options of a run, and the sandbox that its cases share."""

    def __init__(
        self,
        stack: ExitStack,
        *,
        names: frozenset[str],
        rounds: int | None,
        seed: int,
        traces: Sequence[tuple[Path, int | None]] = (),
    ) -> None:
        self._stack, self._names, self._rounds = stack, names, rounds
        self.seed = seed
        self.traces = traces
        """The job logs to play, each with its number of nodes if that was given."""

    def wants(self, *names: str) -> bool:
        """Return whether any of these figures was asked for. A case may leave out the work for the others."""
        return not self._names.isdisjoint(names)

    def rounds(self, usual: int) -> int:
        return self._rounds or usual

    def folder(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="devpod-")))

    @cached_property
    def sandbox(self) -> Sandbox:
        """The sandbox, started on first use, with kubectl and the proxy on PATH."""
        tools = install_tools()
        os.environ["PATH"] = f"{tools.clients}:{os.environ['PATH']}:{tools.servers / 'bin'}"
        name = os.environ.get("DEVPOD_TEST_SANDBOX")
        embedded = Embedded(name) if name else self._stack.enter_context(temporary_sandbox("bench"))
        return Sandbox(embedded, self.folder())
