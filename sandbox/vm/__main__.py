"""python -m sandbox.vm [COMMAND]: run a command in the guest, or with none keep it up with a shell."""

import sys

from sandbox.errors import SandboxError
from sandbox.host.root import become_root
from sandbox.vm.machine import run_in_guest

if __name__ == "__main__":
    try:
        become_root()
        sys.exit(run_in_guest(sys.argv[1:]))
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
