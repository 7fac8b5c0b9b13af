"""Container images made from packages alone, with no registry and no Docker."""

import hashlib
import os
import re
import resource
import shutil
import ssl
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sandbox.console import step
from sandbox.host import conda
from sandbox.host.registries import apt_settings, pip_settings
from sandbox.host.tools import Tools
from sandbox.layout import CACHE, REPO
from sandbox.process import CONTAINED, locked, run

# A reserved domain, so that no cluster can ever pull a stranger's image under our name.
REGISTRY = "sandbox.invalid"
DEBIAN_SUITE = "bookworm"
DEBIAN_PACKAGES = "ca-certificates,python3,python3-pip,python3-venv"
# nomkl picks OpenBLAS, which is 500 MB smaller.
TORCH_PACKAGES = ("python=3.12", "pytorch-cpu=2", "nomkl", "numpy", "pip")
STORAGE = CACHE / "images"


def reference(name: str) -> str:
    return f"{REGISTRY}/{name}:local"


@dataclass(frozen=True)
class Image:
    """A built image."""

    name: str
    id: str

    @property
    def reference(self) -> str:
        return reference(self.name)


class Builder:
    """Builds with buildah, whose layer cache all sandboxes of this machine share."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    def pause(self) -> Image:
        def fill(context: Path) -> str:
            shutil.copy(self._tools.pause, context / "pause")
            return 'FROM scratch\nCOPY pause /\nUSER 65535\nENTRYPOINT ["/pause", "-P"]'

        return self.once("pause", "catatonit", fill)

    def base(self, suite: str = DEBIAN_SUITE) -> Image:
        """The image that stands in for the public Debian and Python ones."""

        def fill(context: Path) -> str:
            (context / "apt.conf").write_text(apt_settings())
            run(
                *(*CONTAINED, "mmdebstrap", "--variant=minbase", f"--include={DEBIAN_PACKAGES}"),
                f"--aptopt={context / 'apt.conf'}",
                "--dpkgopt=force-unsafe-io",
                "--dpkgopt=path-exclude=/usr/share/doc/*",
                "--dpkgopt=path-exclude=/usr/share/locale/*",
                '--customize-hook=rm "$1"/etc/apt/apt.conf.d/99mmdebstrap',
                *(suite, context / "root.tar"),
            )
            return 'FROM scratch\nADD root.tar /\nENV LANG=C.UTF-8\nCMD ["bash"]'

        name = "base" if suite == DEBIAN_SUITE else f"base-{suite}"
        return self.once(name, f"{suite} {DEBIAN_PACKAGES}", fill)

    def torch_base(self, base: Image) -> Image:
        """The image that stands in for the public PyTorch one: the same /opt/conda, with a CPU build."""

        def fill(context: Path) -> str:
            prefix = context / "conda"
            with locked(CACHE / "conda.lock"):
                conda.install(CACHE, TORCH_PACKAGES, prefix, runs_at=Path("/opt/conda"))
            for unused in ("share/doc", "share/man"):
                shutil.rmtree(prefix / unused, ignore_errors=True)
            # Collecting garbage would be a quarter of each import of torch, and a fifth of Jupyter's.
            for packages in prefix.glob("lib/python*/site-packages"):
                (packages / "lazy_gc.pth").write_text("import gc; gc.set_threshold(50_000)\n")
            return f"FROM {base.id}\nCOPY conda /opt/conda\nENV PATH=/opt/conda/bin:$PATH"

        return self.once("torch-cpu", f"{base.id} {TORCH_PACKAGES} with headers", fill)

    def build(self, name: str, dockerfile: Path, base: Image, args: Mapping[str, str] | None = None) -> Image:
        """Build a Dockerfile on `base`, with the repository as its context."""
        options = [
            f"--build-arg={key}={value}" for key, value in {"BASE_IMAGE": base.id, **(args or {})}.items()
        ]
        text = dockerfile.read_text()
        reads_context = re.search(r"^\s*(COPY|ADD)\s|--mount", text, re.MULTILINE | re.IGNORECASE)

        def make(scratch: Path, tag: str) -> str:
            return self._build(tag, text, REPO, [*options, "--layers", *_host_mounts(scratch)], scratch)

        return self._cached(name, (text, *options, _context_digest() if reads_context else ""), make)

    def export(self, image: Image, archive: Path) -> None:
        """Write what `docker load` and `ctr images import` read."""
        archive.unlink(missing_ok=True)
        with self._workspace() as scratch:
            self._buildah(scratch, "push", image.id, f"docker-archive:{archive}:{image.reference}")

    def once(self, name: str, recipe: str, fill: Callable[[Path], str]) -> Image:
        """Build an image that changes only with its recipe. `fill` returns the context's Dockerfile."""

        def make(scratch: Path, tag: str) -> str:
            return self._build(tag, fill(scratch), scratch, [], scratch)

        return self._cached(name, (recipe,), make)

    def _cached(self, name: str, inputs: tuple[str, ...], make: Callable[[Path, str], str]) -> Image:
        key = conda.fingerprint(*inputs)
        record = STORAGE / f"{name}-{key}.id"
        if not record.exists():
            with self._workspace() as scratch:
                if not record.exists():  # the build that we waited for may have been this one
                    with step(f"Building the {name} image"):
                        built = scratch / "built"
                        built.write_text(make(scratch, f"{REGISTRY}/{name}:{key}"))
                        built.rename(record)
        return Image(name, record.read_text())

    def _build(self, tag: str, text: str, context: Path, options: list[str], scratch: Path) -> str:
        # A copy, because buildah splits the path at commas, which a checkout's may have.
        dockerfile, id_file = scratch / "Dockerfile", scratch / "id"
        dockerfile.write_text(text)
        self._buildah(
            scratch,
            "build",
            *("--isolation=chroot", "--pull=never", "--format=docker", "--identity-label=false"),
            *_own_limits(),
            *(f"--iidfile={id_file}", f"--tag={tag}", f"--file={dockerfile}", *options, str(context)),
        )
        return id_file.read_text().strip().removeprefix("sha256:")

    def _buildah(self, scratch: Path, verb: str, *arguments: str) -> None:
        policy = scratch / "policy.json"
        policy.write_text('{"default": [{"type": "insecureAcceptAnything"}]}')  # nothing is ever pulled
        # Builds use the host's network. buildah looks for its network helper anyway, and never runs it.
        (scratch / "netavark").touch(0o755)
        settings = scratch / "containers.conf"
        settings.write_text(
            f'engine.helper_binaries_dir = ["{scratch}"]\nnetwork.network_config_dir = "{scratch}/tmp"\n'
        )
        env = {"PATH": self._tools.path, "TMPDIR": str(scratch / "tmp"), "CONTAINERS_CONF": str(settings)}
        run(
            *(*CONTAINED, "buildah"),
            *(f"--root={STORAGE / 'layers'}", f"--runroot={scratch / 'run'}", "--storage-driver=overlay"),
            *(verb, f"--signature-policy={policy}", *arguments),
            env={**os.environ, **env},
        )

    @contextmanager
    def _workspace(self) -> Iterator[Path]:
        scratch = STORAGE / "scratch"
        with locked(CACHE / "images.lock"):
            STORAGE.mkdir(mode=0o700, exist_ok=True)
            shutil.rmtree(scratch, ignore_errors=True)  # a killed build's
            (scratch / "tmp").mkdir(parents=True)
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)


def _context_digest() -> str:
    """A digest of every file that .dockerignore lets a build see."""
    digest = hashlib.sha256()
    for entry in re.findall(r"^!(.+)$", (REPO / ".dockerignore").read_text(), re.MULTILINE):
        for path in sorted((REPO / entry, *(REPO / entry).rglob("*"))):
            if path.is_file() and "__pycache__" not in path.parts:
                status = path.stat()
                digest.update(f"{path.relative_to(REPO)} {status.st_mode} {status.st_size}\n".encode())
                digest.update(path.read_bytes())
    return digest.hexdigest()


def _own_limits() -> list[str]:
    """Options that keep this process's limits. buildah would raise them, which a confined root may not do."""
    limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    return ["--ulimit={}={}:{}".format(name, *resource.getrlimit(limit)) for name, limit in limits.items()]


def _host_mounts(scratch: Path) -> list[str]:
    """Lend the host's way to its package registries to RUN steps. None of it stays in the image."""
    mounts = {}
    pip = pip_settings(sys.executable)
    if authorities := pip.pop("cert", None) or ssl.get_default_verify_paths().cafile:
        pip["cert"] = "/run/host-ca.crt"
        mounts[pip["cert"]] = Path(authorities).read_text()
    mounts["/etc/pip.conf"] = "[global]\n" + "".join(f"{key} = {value}\n" for key, value in pip.items())
    mounts["/etc/apt/apt.conf.d/99host"] = apt_settings()
    options = []
    for target, text in mounts.items():
        source = scratch / Path(target).name
        source.write_text(text)
        options.append(f"--volume={source}:{target}:ro")
    return options
