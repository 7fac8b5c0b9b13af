"""Running a command in qemu. The guest has no network, reads the host's programs, and forgets all that it writes."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from sandbox.console import say, step
from sandbox.errors import SandboxError
from sandbox.host import apt
from sandbox.host.environments import LAZY_GC
from sandbox.host.tools import install_tools
from sandbox.layout import CACHE, HOME, REPO, Layout
from sandbox.process import locked
from sandbox.services.nfs import install_nfs_server
from sandbox.vm.disk import ensure_disk
from sandbox.vm.kernel import Kernel, install_kernel

# Set in the guest.
IN_GUEST = "DEVPOD_IN_VM"
_QEMU = "qemu-system-x86_64"
_HOST_PACKAGES = {"qemu-system-x86": _QEMU, "kmod": "modprobe", "e2fsprogs": "mke2fs"}
_MEMORY = "8G"
_KVM = ("-accel", "kvm", "-cpu", "host", "-smp", str(min(os.cpu_count() or 1, 4)))
# The guest's clock counts its instructions, a nanosecond each, so every time-out in it keeps its meaning however
# slow the emulation is. That allows one CPU only. A newer model's vector and string instructions emulate badly.
_EMULATION = ("-accel", "tcg", "-icount", "shift=0", "-rtc", "clock=vm", "-cpu", "Nehalem")
# With the same addresses each time, a program's code is translated once.
_KERNEL_OPTIONS = "console=ttyS0 panic=-1 mitigations=off norandmaps init_on_alloc=0 tsc=reliable audit=0"
_KVM_BOOT_SECONDS = 10


def run_in_guest(command: Sequence[str]) -> int:
    """Return the command's exit code. With no command, the guest has a shell on this terminal."""
    if (platform.freedesktop_os_release()["ID"], platform.machine()) != ("debian", "x86_64"):
        raise SandboxError(
            "The virtual machine is made of this machine's own packages: use Debian on x86-64."
        )
    layout = Layout("vm")
    install_tools()
    apt.ensure_installed(_HOST_PACKAGES)
    install_nfs_server()
    kernel = install_kernel()
    with locked(layout.lock):
        shutil.rmtree(layout.logs, ignore_errors=True)
        layout.logs.mkdir(parents=True)
        layout.private.mkdir(mode=0o700, exist_ok=True)
        disk, initrd, folders = ensure_disk(layout.private), layout.private / "initrd", _shared_folders()
        kernel.write_initrd(initrd, _settings(kernel, folders, command))
        options = [
            *_boot(kernel, _KVM if _kvm_works(kernel) else _EMULATION),
            *("-m", _MEMORY, "-initrd", str(initrd), "-device", "virtio-rng-pci"),
            *("-drive", f"file={disk},format=raw,if=virtio,snapshot=on"),
            *("-serial", f"file:{layout.log('kernel')}", "-serial", "stdio" if command else "mon:stdio"),
            *_share(layout.logs, "results", "security_model=mapped-xattr,fmode=0644"),
        ]
        for number, folder in enumerate(folders):
            options += _share(folder, f"host{number}", "security_model=none,readonly=on,multidevs=remap")
        say(f"Booting Linux {kernel.modules.name}. Its logs will be in {layout.logs}")
        env = {**os.environ, "TMPDIR": str(layout.private)}  # for what the guest writes to its disk
        subprocess.run(options, stdin=subprocess.DEVNULL if command else None, env=env)
        try:
            return int((layout.logs / "status").read_text())
        except FileNotFoundError:
            raise SandboxError(
                f"The guest stopped before its command had ended. See {layout.logs}."
            ) from None


def _boot(kernel: Kernel, accelerator: Sequence[str]) -> tuple[str, ...]:
    # With no defaults there is no network card.
    bare = ("setpriv", "--pdeathsig=KILL", _QEMU, "-nodefaults", "-display", "none", "-no-reboot")
    return (*bare, *accelerator, "-kernel", str(kernel.image), "-append", _KERNEL_OPTIONS)


def _kvm_works(kernel: Kernel) -> bool:
    """Whether a trial boot gets as far as the missing disk. In a virtual machine, /dev/kvm may run nothing."""
    with step("Trying KVM"):
        trial = (*_boot(kernel, _KVM), "-m", "512M", "-serial", "stdio")
        try:
            said = subprocess.run(trial, input=b"", capture_output=True, timeout=_KVM_BOOT_SECONDS).stdout
        except subprocess.TimeoutExpired:
            said = b""
    if not (works := b"Unable to mount root fs" in said):
        say("KVM does not work here, so the guest is emulated, which is many times slower.")
    return works


def _shared_folders() -> list[Path]:
    wanted = ("/usr", "/etc", str(CACHE), str(REPO), sys.prefix, sys.base_prefix, *filter(None, sys.path))
    folders = {Path(each) for each in wanted if os.path.isdir(each)}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _share(folder: Path, tag: str, options: str) -> tuple[str, str]:
    return "-virtfs", f"local,path={str(folder).replace(',', ',,')},mount_tag={tag},{options}"


def _settings(kernel: Kernel, folders: Sequence[Path], command: Sequence[str]) -> str:
    variables = {IN_GUEST: "1", LAZY_GC: "1", "TERM": os.environ.get("TERM", "dumb")}
    if "PYTHONPYCACHEPREFIX" in os.environ:
        variables["PYTHONPYCACHEPREFIX"] = os.environ["PYTHONPYCACHEPREFIX"]
    words = ("env", f"--chdir={REPO}", *(f"{name}={value}" for name, value in variables.items()))
    return (
        f"modules={shlex.quote(str(kernel.modules))} logs_of={shlex.quote(str(HOME))}\n"
        f"set -- {shlex.join(map(str, folders))}\n"
        f"command_line() {{ {shlex.join(('setsid', '--ctty', '--wait', *words, *(command or ['bash'])))}; }}\n"
    )
