"""Image references as container runtimes read them, and the patterns that operators match them with."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

DOCKER_HUB = "docker.io"

_DOCKER_HUB_ALIASES = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_HOST = re.compile(rf"{_LABEL}(\.{_LABEL})*|\[[0-9a-f:]+\]")
_FOLDER = re.compile(r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_HTTPS_PORT = 443


@dataclass(frozen=True)
class Reference:
    """An image's name in its parts: registry, repository, and tag or digest."""

    host: str
    port: int | None
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """Read a reference, or raise a ValueError that names the part at fault."""
        found = _split(text)
        _check(found)
        # A runtime takes `sha256:ID` for whichever image on the node has that id.
        if found.host == DOCKER_HUB and found.path in ("library/sha256", "library/sha512"):
            raise ValueError("a digest must follow a repository, as in ubuntu@sha256:…")
        return found if found.tag or found.digest else replace(found, tag="latest")

    def __str__(self) -> str:
        """The reference in full, so that no node completes it with a registry of its own choosing."""
        marked = ((":", self.port), ("/", self.path), (":", self.tag), ("@", self.digest))
        return self.host + "".join(f"{mark}{part}" for mark, part in marked if part)

    @property
    def registry(self) -> tuple[str, int]:
        return self.host, self.port or _HTTPS_PORT

    def is_same_image(self, other: "Reference") -> bool:
        """Whether both name the same image. Beside a digest, a tag means nothing."""
        same_version = (self.digest or self.tag) == (other.digest or other.tag)
        return same_version and (self.registry, self.path) == (other.registry, other.path)

    def could_be(self, other: "Reference") -> bool:
        """Whether both are of one repository, whose tags may name the same image. A registry may have two ports."""
        return (self.host, self.path) == (other.host, other.path)


@dataclass(frozen=True)
class Pattern:
    """A pattern for references. Each part is matched apart, so no `*` reaches over a dot or a slash."""

    shape: Reference

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        if "/" not in text:
            raise ValueError(
                "give a registry and a path, such as ghcr.io/my-lab/* or docker.io/library/python"
            )
        shape = _split(text)
        if shape.digest:
            raise ValueError("a pattern takes no digest; put that image in DevPod.images")
        if "*" in shape.host.removeprefix("*.") or (shape.host.startswith("*") and shape.host.count(".") < 2):
            raise ValueError(
                "in a host, * can only be the first of three or more labels, as in *.example.org"
            )
        _check(_split(text.replace("*", "x")))
        return cls(shape)

    def matches(self, image: Reference) -> bool:
        shape = self.shape
        folders, wanted = image.path.split("/"), shape.path.split("/")
        if wanted[-1] == "*":
            folders = folders[: len(wanted)]
        # A digest would be pulled whatever the tag beside it says.
        tag_fits = shape.tag in (None, "*") or (
            not image.digest and _fit([image.tag or ""], [shape.tag or ""])
        )
        return (
            tag_fits
            and shape.registry[1] == image.registry[1]
            and _fit(image.host.split("."), shape.host.split("."))
            and _fit(folders, wanted)
        )


def _fit(parts: list[str], shapes: list[str]) -> bool:
    return len(parts) == len(shapes) and all(
        fnmatchcase(part, shape) if "*" in shape else part == shape
        for part, shape in zip(parts, shapes, strict=True)
    )


def _split(text: str) -> Reference:
    if "://" in text:
        raise ValueError("leave out the scheme, such as https://")
    if not text.isascii():
        raise ValueError("it has characters outside ASCII")
    name, at, digest = text.partition("@")
    first, slash, rest = name.partition("/")
    is_registry = slash and (first == "localhost" or first != first.lower() or re.search(r"[.:]", first))
    registry, name = (first.lower(), rest) if is_registry else (DOCKER_HUB, name)
    path, colon, tag = name.partition(":")
    with_port = re.fullmatch(r"(.+):([0-9]{1,5})", registry)
    host, port = (with_port[1], int(with_port[2])) if with_port else (registry, None)
    if host in _DOCKER_HUB_ALIASES:
        host, port = DOCKER_HUB, None if port == _HTTPS_PORT else port
        path = path if "/" in path or path == "*" else f"library/{path}"
    elif port is None and host != "localhost" and not re.search(r"[.:]", host):
        # In lower case, a runtime would take this host for an account on Docker Hub.
        raise ValueError("a repository takes no capital letters")
    return Reference(host, port, path, tag if colon else None, digest if at else None)


def _check(parts: Reference) -> None:
    if not _HOST.fullmatch(parts.host) or (parts.port is not None and not 0 < parts.port < 2**16):
        raise ValueError("its registry is not a host name with an optional port")
    if not all(map(_FOLDER.fullmatch, parts.path.split("/"))):
        raise ValueError("a repository takes lower-case letters and digits, with . _ - or / between them")
    if parts.tag is not None and not _TAG.fullmatch(parts.tag):
        raise ValueError("a tag takes up to 128 letters, digits, dots, hyphens and underscores")
    if parts.digest is not None and not _DIGEST.fullmatch(parts.digest):
        raise ValueError("a digest is sha256: and 64 hexadecimal digits")
