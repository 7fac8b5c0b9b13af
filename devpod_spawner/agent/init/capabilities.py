"""Making the files with which libexec/capable gives the user capabilities. It runs as root in an init container."""

import os
import shutil
import struct

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.report import CannotStart

FOLDER = paths.ROOT / "capabilities"
# From linux/capability.h.
NUMBERS = {"IPC_LOCK": 14, "SYS_PTRACE": 19, "SYS_ADMIN": 21, "PERFMON": 38}
_REVISION_2_EFFECTIVE = 0x02000001


def grant(names: list[str], *, escalation: bool) -> int:
    numbers = sorted({NUMBERS[name] for name in names})
    FOLDER.mkdir(exist_ok=True)
    FOLDER.chmod(0o755)
    # The loader carries them, not setpriv: that way it runs on our libraries, in any image.
    loader = FOLDER / "ld.so"
    loader.unlink(missing_ok=True)
    shutil.copy(paths.PAYLOAD / "lib" / "ld.so", loader)
    high, low = divmod(sum(1 << number for number in numbers), 1 << 32)
    try:
        os.setxattr(loader, "security.capability", struct.pack("<5I", _REVISION_2_EFFECTIVE, low, 0, high, 0))
    except OSError as error:
        raise CannotStart(
            f"This node cannot put {', '.join(names)} on a file in an emptyDir ({error.strerror}), "
            "so only root could use that. Tell your administrator."
        ) from error
    listed = ",".join(f"+cap_{number}" for number in numbers)
    options = [
        f"--inh-caps={listed}",
        f"--ambient-caps={listed}",
        *([] if escalation else ["--no-new-privs"]),
    ]
    replace_file(FOLDER / "options", " ".join(options) + "\n", 0o644)
    return 0
