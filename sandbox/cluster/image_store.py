"""A node's containerd, and the images in it."""

import shutil
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from sandbox.console import step
from sandbox.host.conda import fingerprint
from sandbox.host.tools import Tools
from sandbox.images import Builder, Image
from sandbox.layout import CACHE
from sandbox.process import CONTAINED, locked, run, wait_for

_LARGE_TEMPLATES = CACHE / "node-templates"
_WHOLE_TEMPLATES = CACHE / "whole-node-templates"


@dataclass(frozen=True)
class ImageStore:
    """The folders and commands of one containerd."""

    folder: Path

    @property
    def root(self) -> Path:
        return self.folder / "containerd"

    @property
    def socket(self) -> Path:
        return self.folder / "containerd.sock"

    def daemon_command(self, cri_settings: str | None = None) -> tuple[str, ...]:
        disabled = ["io.containerd.internal.v1.opt"]  # would create /opt/containerd on the host
        if cri_settings is None:
            disabled.append("io.containerd.grpc.v1.cri")
        state = "/run/containerd" if cri_settings else self.folder / "run"
        config = self.folder / "containerd.toml"
        config.write_text(
            f'version = 2\nroot = "{self.root}"\nstate = "{state}"\ndisabled_plugins = {disabled}\n'
            f'[grpc]\naddress = "{self.socket}"\n{cri_settings or ""}'
        )
        return ("containerd", f"--config={config}")

    def wait_for_daemon(self) -> None:
        def answers() -> bool:
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(str(self.socket)) == 0

        wait_for(answers, "containerd")

    def ctr(self, tools: Tools, *arguments: str | Path) -> str:
        return run("ctr", f"--address={self.socket}", "--namespace=k8s.io", *arguments, env=tools.env)

    def digests(self, tools: Tools) -> dict[str, str]:
        """Each image's digest, by name. A node also lists each image under `sha256:` and its id."""
        rows = (line.split() for line in self.ctr(tools, "images", "list").splitlines())
        return {name: digest for name, _, digest, *_ in rows}


def load(tools: Tools, stores: Sequence[ImageStore], images: Sequence[Image]) -> None:
    """Make each name stand for this very build in the stores, whose daemons are running."""
    known = {store: store.digests(tools) for store in stores}
    for image in images:
        by_id = f"sha256:{image.id}"
        lacking = []
        for store, digests in known.items():
            if by_id not in digests:
                lacking.append(store)
            elif digests.get(image.reference) != digests[by_id]:
                store.ctr(tools, "images", "tag", "--force", by_id, image.reference)
        if lacking:
            with step(f"Loading the {image.name} image"):
                _import(tools, lacking, image)


def seed(tools: Tools, stores: Sequence[ImageStore], large: Sequence[Image], small: Sequence[Image]) -> None:
    """Give new nodes these images, as hard links to a copy that is unpacked once per machine."""
    if new := [store for store in stores if not store.root.exists()]:
        with locked(CACHE / "node-templates.lock"):
            # In two steps, so that a change to a small image does not unpack the large ones again.
            base = _template(tools, _LARGE_TEMPLATES, large)
            template = _template(tools, _WHOLE_TEMPLATES, small, base)
            with step("Making the nodes' disks"), ThreadPoolExecutor() as pool:
                list(pool.map(lambda store: _link(template, store), new))


def clone(source: ImageStore, stores: Sequence[ImageStore]) -> None:
    """Give new nodes the images of another. They take its containers for ended ones, and clear them away."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda store: _link(source.root, store), stores))


def _import(tools: Tools, stores: Sequence[ImageStore], image: Image) -> None:
    with tempfile.TemporaryDirectory(dir=stores[0].folder) as scratch, ThreadPoolExecutor() as pool:
        archive = Path(scratch, "image.tar")
        Builder(tools).export(image, archive)
        list(pool.map(lambda store: store.ctr(tools, "images", "import", archive), stores))


def _template(tools: Tools, folder: Path, images: Sequence[Image], base: Path | None = None) -> Path:
    template = folder / fingerprint(
        base.name if base else "", *(f"{image.reference}={image.id}" for image in images)
    )
    if template.exists():
        return template
    shutil.rmtree(folder, ignore_errors=True)  # nodes made from older ones keep their links
    folder.mkdir(mode=0o700)
    store = ImageStore(folder)
    if base:
        _link(base, store)
    command = (*CONTAINED, *store.daemon_command())
    with subprocess.Popen(command, env=tools.env, stderr=subprocess.DEVNULL) as daemon:
        try:
            store.wait_for_daemon()
            load(tools, [store], images)
        finally:
            daemon.kill()
    return store.root.rename(template)


def _link(template: Path, store: ImageStore) -> None:
    partial = store.folder / "containerd.partial"
    shutil.rmtree(partial, ignore_errors=True)
    store.folder.mkdir(exist_ok=True)
    run("cp", "--archive", "--link", template, partial)
    for database in template.glob("*/*.db"):  # the only files that containerd changes in place
        copy = partial / database.relative_to(template)
        copy.unlink()
        shutil.copy(database, copy)
    partial.rename(store.root)
