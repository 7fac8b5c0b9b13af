"""Where things are in a pod. The scripts under images/sshd/payload name the same places, some by older words."""

from pathlib import Path

ROOT = Path("/opt/devpod")
READY = ROOT / "ready"
BIN = ROOT / "bin"
LIB = ROOT / "lib"
ETC = ROOT / "etc"
LIBEXEC = ROOT / "libexec"
PYTHON_PATH = ROOT / "python"
# From the container that stages a job's data, to its wrapper.
STAGED = ROOT / "staged.json"
HOST_KEY = ROOT / "host_key"
# From a dev pod's init to its sidecar: see init/lifeline.py.
LIFELINE = ROOT / "lifeline"

# Written by its first process at each start of the user's container.
RUN = ROOT / "run"
INIT_SOCKET = RUN / "launcher.sock"
JUPYTER_LOG = RUN / "jupyter.log"
# What init/warnings.py found, for each login to print.
WARNINGS = RUN / "hindrances"
# Which process the memory guard last killed for memory, for SSH commands to print.
MEMORY_KILL = RUN / "memory-kill"
# Each kernel's socket, and what tells it of its notebook: see agent/variables/kernel.py.
KERNELS = RUN / "kernels"
# The specs of GPU kernels, and the state of each that is open.
GPU_KERNELS = RUN / "gpu-kernels"

# Jupyter, for an image that lacks it: our scripts, the sidecar's archives, and where they are unpacked.
BUNDLED_SCRIPTS = ROOT / "supplied"
ARCHIVES = Path("/usr/share/devpod-supplies")
BUNDLED_SOCKET = ROOT / "supplies.sock"
UNPACKED = ROOT / "supplies"
KERNEL_FOLDERS = RUN / "kernel-folders.json"
JUPYTER_DATA = RUN / "jupyter-data"

PAYLOAD = Path("/usr/share/devpod")
SSH_SECRET = Path("/etc/devpod/ssh")
EXPIRES_AT = Path("/etc/devpod/info/expires_at")
TERMINATION_LOG = Path("/dev/termination-log")
CGROUP = Path("/sys/fs/cgroup")
NETWORK_COUNTERS = Path("/proc/net/dev")
SHARED_MEMORY = Path("/dev/shm")
TERMINALS = Path("/dev/pts")

# Shared by the probe, the sidecar and Jupyter.
MARKS = RUN / "marks"
SAMPLE = RUN / "sample.json"
NOTICES = RUN / "notices"
SHOWING = RUN / "showing.json"
# The admins' announcements as the hub sent them, and those that are current, as text for each login to print.
ANNOUNCEMENTS = ROOT / "announcements.json"
FOR_LOGINS = RUN / "announcements"
BUSY_KERNELS = RUN / "busy-kernels"
PROGRAMS = RUN / "programs.json"
PROGRAMS_WANTED = RUN / "programs-wanted"
JUPYTER_UNWATCHED = RUN / "jupyter-unwatched"
# Who may enter Jupyter as a guest, and Jupyter's word that it holds them to that.
JUPYTER_GUESTS = ROOT / "guests.json"
JUPYTER_GUARDED = RUN / "jupyter-guarded"

# Shared by a job's wrapper and its sidecar.
LOG_SPOOL = RUN / "log"
JOB_READY = RUN / "job-ready"
JOB_RUNNING = RUN / "job-running"
JOB_ENDED = RUN / "job-ended"
SEEN_BY = RUN / "seen-by"

TMP = Path("/tmp")
# A job's own part of its Python environment.
PYTHON_ENV = Path("/tmp/devpod/python")
HOSTFILE = Path("/tmp/devpod/hostfile")
# A link to the folder in which a job's code snapshot runs.
CODE_SNAPSHOT = Path("/tmp/devpod/code")
