"""Debian's kernel, unpacked in the cache, and the initial RAM disk that starts it."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sandbox.host import apt
from sandbox.layout import CACHE
from sandbox.process import locked, run

# What it takes to mount the disk and the host's folders. The kernel loads the others as it needs them.
_FIRST_MODULES = ("virtio_pci", "virtio_blk", "virtio_rng", "ext4", "9pnet_virtio", "9p", "overlay")


@dataclass(frozen=True)
class Kernel:
    """An unpacked kernel. `modules` is its lib/modules/VERSION."""

    image: Path
    modules: Path

    def write_initrd(self, archive: Path, settings: str) -> None:
        """Write the initial RAM disk. `settings` are the shell variables that init.sh asks for."""
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            shutil.copy(next(apt.unpacked("busybox-static").glob("**/bin/busybox")), root / "busybox")
            shutil.copy(Path(__file__).with_name("init.sh"), root / "init")
            (root / "init").chmod(0o755)
            (root / "settings").write_text(settings)
            for number, module in enumerate(self._first_modules()):
                shutil.copy(module, root / f"module-{number:02}-{module.name}")
            names = "".join(f"{each.name}\n" for each in root.iterdir()).encode()
            pack = (root / "busybox", "cpio", "-o", "-H", "newc")
            packed = subprocess.run(pack, input=names, cwd=root, capture_output=True, check=True)
        archive.write_bytes(packed.stdout)

    def _first_modules(self) -> list[Path]:
        """The modules that the boot loads, each after those that it needs."""
        where = (f"--dirname={self.modules.parents[2]}", f"--set-version={self.modules.name}")
        steps = run("modprobe", *where, "--config=/dev/null", "--show-depends", "--all", *_FIRST_MODULES)
        files = (line.split()[1] for line in steps.splitlines() if line.startswith("insmod "))
        return [Path(file) for file in dict.fromkeys(files)]


def install_kernel() -> Kernel:
    known = sorted(CACHE.glob("deb-linux-image-*"))
    folder = known[-1] if known else apt.unpacked(apt.dependencies("linux-image-amd64")[-1])
    [modules] = (*folder.glob("lib/modules/*"), *folder.glob("usr/lib/modules/*"))
    with locked(CACHE / "deb.lock"):
        if not (modules / "modules.dep.bin").exists():
            run("depmod", f"--basedir={modules.parents[2]}", modules.name)
    return Kernel(folder / f"boot/vmlinuz-{modules.name}", modules)
