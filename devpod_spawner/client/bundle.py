"""Packs the client without the hub, for Python 3.10 or later: as a zipapp with its libraries, or as a wheel.

`python -m devpod_spawner.client.bundle OUT` writes the zipapp. The same sources always give the same bytes.
"""

import base64
import hashlib
import io
import re
import sys
import zipfile
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path

from .. import __version__

WHEEL_NAME = f"devpodctl-{__version__}-py3-none-any.whl"
_PACKAGE = Path(__file__).parents[1]
# The client, and the files and folders outside it that it imports.
_OURS = (
    "__init__.py",
    "agent/__init__.py",
    "agent/common/__init__.py",
    "agent/common/archives.py",
    "agent/common/code_folders.py",
    "agent/common/code_store.py",
    "agent/common/scripts.py",
    "agent/common/slurm_options.py",
    "agent/sync/__init__.py",
    "agent/sync/copying.py",
    "agent/sync/protocol.py",
    "client",
    "core/__init__.py",
    "core/api/__init__.py",
    "core/api/results",
    "core/durations.py",
)


def build() -> bytes:
    """Return the zipapp. It leaves out rich's own dependencies, which serve only Markdown and syntax colours."""
    members = {"__main__.py": (_PACKAGE / "client/bundle_main.py").read_bytes(), **_our_sources()}
    names = {re.split(r"[^\w-]", requirement)[0] for requirement in _requirements()}
    for distribution in names - {"websockets"}:  # the client uses only its compiled part, if it is there
        package = "yaml" if distribution == "pyyaml" else distribution
        spec = util.find_spec(package)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"The zipapp needs {distribution}. Install it first.", name=package)
        members.update(_sources(Path(spec.origin).parent, package))
        members.update(_licences(distribution, f"licenses/{distribution}"))
    return _zipped(members, prefix=b"#!/usr/bin/env python3\n")


def build_wheel() -> bytes:
    """Return the wheel of the distribution `devpodctl`.

    Its `devpod_spawner` is in a folder that a .pth file puts after site-packages. So it overwrites no module
    of the full package, and where both are installed the full one is imported.
    """
    info = f"devpodctl-{__version__}.dist-info"
    texts = {
        "devpodctl.pth": "devpodctl.lib\n",
        "devpodctl.lib/devpod_spawner/py.typed": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: devpodctl\nVersion: {__version__}\n"
        "Summary: The client of devpod-spawner\nRequires-Python: >=3.10\n"
        + "".join(f"Requires-Dist: {requirement}\n" for requirement in _requirements()),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: devpod-spawner\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\ndevpodctl = devpod_spawner.client.main:main\n",
    }
    members = {name: text.encode() for name, text in texts.items()}
    members.update((f"devpodctl.lib/{name}", content) for name, content in _our_sources().items())
    members.update(_licences("devpod-spawner", info))
    record = "".join(f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in sorted(members.items()))
    return _zipped({**members, f"{info}/RECORD": f"{record}{info}/RECORD,,\n".encode()})


def _requirements() -> list[str]:
    return re.findall(r"^\w.*", (_PACKAGE / "client/requirements.txt").read_text(), re.MULTILINE)


def _our_sources() -> dict[str, bytes]:
    return dict(source for name in _OURS for source in _sources(_PACKAGE / name, f"devpod_spawner/{name}"))


def _sources(path: Path, name: str) -> Iterator[tuple[str, bytes]]:
    """Yield a file, or the sources in a folder, as members of an archive in which `path` is called `name`."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.suffix in (".py", ".pem"):
            yield (name / file.relative_to(path)).as_posix(), file.read_bytes()


def _licences(distribution: str, folder: str) -> Iterator[tuple[str, bytes]]:
    for file in metadata.files(distribution) or []:
        if file.name.upper().startswith("LICENSE"):
            yield f"{folder}/{file.name}", file.read_binary()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _zipped(members: dict[str, bytes], prefix: bytes = b"") -> bytes:
    archive = io.BytesIO()
    archive.write(prefix)
    with zipfile.ZipFile(archive, "w") as bundle:
        for name, content in sorted(members.items()):
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            bundle.writestr(member, content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python -m devpod_spawner.client.bundle OUT")
    output = Path(sys.argv[1])
    output.write_bytes(build())
    output.chmod(0o755)
