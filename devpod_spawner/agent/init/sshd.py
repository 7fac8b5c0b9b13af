"""Running the bundled sshd in the user's container, once for each connection."""

import os

from devpod_spawner.agent.common import handover, paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import spawn
from devpod_spawner.agent.init.identity import LOGIN_NAME, NSS_WRAPPER

PASSWD = paths.RUN / "sshd" / "passwd"
GROUP = paths.RUN / "sshd" / "group"
UID_SHOWN_FOR_ROOT = 1  # see images/sshd/not_root.c
PRELOAD_VARIABLE = "DEVPOD_SSHD_PRELOAD"  # for sshd's parts: see images/sshd/fill_payload.py
ENVIRONMENT = {
    "NSS_WRAPPER_PASSWD": str(PASSWD),
    "NSS_WRAPPER_GROUP": str(GROUP),
    "OPENSSL_CONF": os.devnull,  # the image's is written for another OpenSSL
}


def serve_ssh(home: str) -> None:
    uid = os.getuid() or UID_SHOWN_FOR_ROOT
    replace_file(PASSWD, f"{LOGIN_NAME}:x:{uid}:{os.getgid()}::{home}:{paths.LIBEXEC}/shell\n")
    # With no `tty` group, sshd gives terminals to the user's own, which takes no privilege.
    replace_file(GROUP, f"{LOGIN_NAME}:x:{os.getgid()}:\n")
    handover.take_handovers(_start_sshd)


def _start_sshd(connection: int, log: int, fingerprints: list[str]) -> None:
    loader = paths.LIB / "ld.so"
    preload = f"{NSS_WRAPPER} {paths.LIB}/not_root.so" if os.getuid() == 0 else str(NSS_WRAPPER)
    # sshd runs only commands that root owns, hence the shell in front.
    check_key = f"/bin/sh {paths.LIBEXEC}/authorized-key %f %t %k {' '.join(fingerprints)}"
    arguments = [
        *(str(loader), "--library-path", str(paths.LIB), "--preload", preload),
        *(str(paths.LIB / "sshd"), "-i", "-e", "-f", str(paths.ETC / "sshd_config")),
        *("-o", f"AuthorizedKeysCommand {check_key}"),
    ]
    spawn(
        loader, arguments, ENVIRONMENT | {PRELOAD_VARIABLE: preload}, {0: connection, 1: connection, 2: log}
    )
