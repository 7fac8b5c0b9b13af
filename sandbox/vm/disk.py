"""The guest's disk. It holds the demo's nodes with their images, which emulation would take hours to unpack."""

import shutil
from pathlib import Path

from sandbox.cluster import image_store
from sandbox.cluster.image_store import ImageStore
from sandbox.cluster.network import NODES
from sandbox.console import step
from sandbox.embedded import Embedded
from sandbox.host.conda import fingerprint
from sandbox.host.tools import install_tools
from sandbox.layout import Layout
from sandbox.process import run

_SIZE = "32G"  # sparse


def ensure_disk(folder: Path) -> Path:
    """The guest's disk, which is made again whenever an image has changed."""
    large, small = Embedded.build_images()
    disk = folder / f"disk-{fingerprint(*(image.id for image in (*large, *small)))}.img"
    if disk.exists():
        return disk
    root, draft = folder / "disk-files", folder / "disk-draft.img"
    for old in folder.glob("disk-*.img"):
        old.unlink()
    shutil.rmtree(root, ignore_errors=True)
    try:
        demo = Layout("demo")
        (root / demo.private.relative_to("/")).mkdir(mode=0o700, parents=True)
        stores = [ImageStore(root / demo.node(node.name).relative_to("/")) for node in NODES]
        image_store.seed(install_tools(), stores, large, small)
        with step("Making the guest's disk"):
            run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, draft, _SIZE)
    finally:
        shutil.rmtree(root, ignore_errors=True)
    return draft.rename(disk)
