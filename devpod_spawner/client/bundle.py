"""Builds devpodctl as one file for Python 3.10 or later: `python -m devpod_spawner.client.bundle OUT`."""

import io
import sys
import zipfile
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path

# By distribution. rich's own dependencies serve Markdown and syntax colouring, which devpodctl does not use.
LIBRARIES = {"certifi": "certifi", "click": "click", "pathspec": "pathspec", "PyYAML": "yaml", "rich": "rich"}
_SHEBANG = b"#!/usr/bin/env python3\n"


def build() -> bytes:
    """The same installed sources always give the same bytes."""
    archive = io.BytesIO()
    archive.write(_SHEBANG)
    with zipfile.ZipFile(archive, "w") as bundle:
        for name, content in sorted(_members()):
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            bundle.writestr(member, content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def _members() -> Iterator[tuple[str, bytes]]:
    client = Path(__file__).parent
    yield "__main__.py", (client / "bundle_main.py").read_bytes()
    yield "devpod_spawner/__init__.py", (client.parent / "__init__.py").read_bytes()
    yield from _sources(client, "devpod_spawner/client")
    for name in (
        "agent/__init__.py",
        "agent/common/__init__.py",
        "agent/common/code_folders.py",
        "agent/common/scripts.py",
    ):
        yield f"devpod_spawner/{name}", (client.parent / name).read_bytes()
    for distribution, package in LIBRARIES.items():
        spec = util.find_spec(package)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"The zipapp needs {distribution}. Install it first.", name=package)
        yield from _sources(Path(spec.origin).parent, package)
        yield from _licences(distribution)


def _sources(folder: Path, prefix: str) -> Iterator[tuple[str, bytes]]:
    for path in folder.rglob("*"):
        if path.suffix in (".py", ".pem", ".json"):
            yield f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes()


def _licences(distribution: str) -> Iterator[tuple[str, bytes]]:
    for file in metadata.files(distribution) or []:
        if file.name.upper().startswith("LICENSE"):
            yield f"licenses/{distribution}/{file.name}", file.read_binary()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python -m devpod_spawner.client.bundle OUT")
    output = Path(sys.argv[1])
    output.write_bytes(build())
    output.chmod(0o755)
