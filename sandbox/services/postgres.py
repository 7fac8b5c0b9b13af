"""A throwaway PostgreSQL server for tests."""

import os
import pwd
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from sandbox.errors import SandboxError
from sandbox.host.conda import ensure_prefix
from sandbox.layout import own_cache
from sandbox.process import last_lines, run, wait_for


@dataclass(frozen=True)
class Postgres:
    """A running server, which gives out empty databases."""

    programs: Path
    folder: Path

    def new_database(self) -> str:
        """Make an empty database. Its URL is a Unix socket's, so it also works inside the sandbox's network."""
        name = f"test_{secrets.token_hex(4)}"
        run(self.programs / "createdb", f"--host={self.folder}", "--username=postgres", name)
        return f"postgresql+psycopg2://postgres@/{name}?{urlencode({'host': self.folder}, safe='/')}"


def install_postgres() -> Path:
    return ensure_prefix(own_cache(), "postgres", ("postgresql=18",)) / "bin"


@contextmanager
def temporary_postgres() -> Iterator[Postgres]:
    programs = install_postgres()
    with tempfile.TemporaryDirectory(prefix="devpod-postgres-") as name:
        folder, log = Path(name), Path(name, "log")
        wrapper = ["setpriv", "--pdeathsig=QUIT"]
        if os.geteuid() == 0:  # PostgreSQL refuses to be root
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            wrapper += [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
        data = ("-D", str(folder / "data"))
        options = ("--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        run(*wrapper, programs / "initdb", *data, *options, cwd=folder)
        command = (*wrapper, str(programs / "postgres"), *data, "-F", "-h", "", "-k", name)
        with log.open("w") as output, subprocess.Popen(command, stderr=output, cwd=folder) as server:

            def ready() -> bool:
                if server.poll() is not None:
                    raise SandboxError(f"PostgreSQL did not start:\n{last_lines(log.read_text())}")
                return "accepting" in run(programs / "pg_isready", f"--host={folder}", check=False)

            try:
                wait_for(ready, "PostgreSQL")
                yield Postgres(programs, folder)
            finally:
                server.send_signal(signal.SIGQUIT)
