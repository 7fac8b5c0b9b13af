"""Builds the demo's images, and gets them to the cluster's nodes."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandbox.console import step
from sandbox.external import state
from sandbox.external.builders import ContainerTool
from sandbox.external.loaders import load_command
from sandbox.layout import REPO
from sandbox.process import run

_PROXY_IMAGE = "quay.io/jupyterhub/configurable-http-proxy:5.2.0"
# A reserved domain, so that a node which lacks the image cannot pull a stranger's.
_NO_REGISTRY = "sandbox.invalid"


@dataclass(frozen=True)
class Recipe:
    """What one image is built from, which also decides its tag."""

    name: str
    dockerfile: Path
    sources: Sequence[str] = ()
    base: "Recipe | str | None" = None

    @property
    def tag(self) -> str:
        """A tag that changes with whatever goes into the image."""
        digest = hashlib.sha256(self.dockerfile.read_bytes())
        digest.update((self.base.tag if isinstance(self.base, Recipe) else self.base or "").encode())
        for source in (REPO / each for each in self.sources):
            for file in sorted([source, *source.rglob("*")]):
                if file.is_file() and "__pycache__" not in file.parts:
                    digest.update(os.fsencode(file.relative_to(REPO)) + b"\0" + file.read_bytes())
        return digest.hexdigest()[:12]

    def reference(self, registry: str | None) -> str:
        return f"{(registry or _NO_REGISTRY).rstrip('/')}/devpod-{self.name}:{self.tag}"


def provide(nodes: Sequence[dict[str, Any]], registry: str | None, *, cuda: bool) -> dict[str, str]:
    """Return each image's reference, once the nodes can run it."""
    references = {"proxy": _setting("proxy", "IMAGE") or _PROXY_IMAGE}
    missing = []
    for recipe in _recipes(cuda):
        ready = _setting(recipe.name, "IMAGE")
        references[recipe.name] = reference = ready or recipe.reference(registry)
        if not ready and not all(_holds(node, reference) for node in nodes):
            missing.append((recipe, reference))
    if missing:
        tool = ContainerTool.find()
        loader = None if registry else load_command(nodes, tool.program)
        for recipe, reference in missing:
            _build(tool, recipe, reference, nodes[0]["status"]["nodeInfo"]["architecture"])
            if registry:
                with step(f"Pushing {reference}"):
                    tool.push(reference)
            elif loader:
                _load(tool, reference, loader)
    return references


def _recipes(cuda: bool) -> list[Recipe]:
    def recipe(name: str, *sources: str, base: Recipe | None = None) -> Recipe:
        return Recipe(name, REPO / "images" / name / "Dockerfile", sources, _setting(name, "BASE") or base)

    cpu_torch = Recipe("torch-cpu", Path(__file__).with_name("torch-cpu.Dockerfile"))
    return [
        recipe("hub", "devpod_spawner", "setup.cfg", "pyproject.toml"),
        recipe("sshd", "devpod_spawner/agent", "devpod_spawner/client", "devpod_spawner/core", "images/sshd"),
        recipe("pytorch", base=None if cuda else cpu_torch),
    ]


def _setting(image: str, what: str) -> str | None:
    return os.environ.get(f"DEVPOD_DEMO_{image.upper()}_{what}")


def _holds(node: dict[str, Any], reference: str) -> bool:
    return any(reference in (image.get("names") or []) for image in node["status"].get("images", []))


def _build(tool: ContainerTool, recipe: Recipe, reference: str, architecture: str) -> None:
    if isinstance(recipe.base, Recipe):
        _build(tool, recipe.base, recipe.base.reference(None), architecture)
    base = recipe.base.reference(None) if isinstance(recipe.base, Recipe) else recipe.base
    with step(f"Building the {recipe.name} image with {tool.program}"):
        tool.build(reference, recipe.dockerfile, base, architecture)


def _load(tool: ContainerTool, reference: str, loader: Sequence[str]) -> None:
    # Not in /tmp, which may be too small, or out of a packaged Docker's reach.
    with (
        step(f"Loading it with `{' '.join(loader)}`"),
        tempfile.TemporaryDirectory(dir=state.folder()) as scratch,
    ):
        archive = Path(scratch, "image.tar")
        tool.save(reference, archive)
        run(*loader, archive)
