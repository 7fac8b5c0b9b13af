#!/usr/bin/env python3
"""Build the images as REGISTRY/devpod-NAME:TAG-ARCH, and with --push join each under REGISTRY/devpod-NAME:TAG."""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
ARCHITECTURES = ("amd64", "arm64")
TOOLS = ("docker", "podman", "buildah")

Command = list[str]


@dataclass(frozen=True)
class Recipe:
    """How one image is built, and for which architectures."""

    folder: str
    architectures: tuple[str, ...] = ARCHITECTURES
    build_args: tuple[str, ...] = ()


RECIPES = {
    "hub": Recipe("hub"),
    "sshd": Recipe("sshd"),
    "pytorch": Recipe("pytorch"),
    "pytorch-rocm": Recipe("pytorch", ("amd64",), ("VARIANT=rocm",)),
}
# The ROCm base is tens of gigabytes, so it is built only when named.
USUAL = ("hub", "sshd", "pytorch")


def commands(options: argparse.Namespace) -> Iterator[Command]:
    for name in options.images:
        recipe, whole = RECIPES[name], f"{options.registry}/devpod-{name}:{options.tag}"
        parts = {each: f"{whole}-{each}" for each in recipe.architectures if each in options.arch}
        if not options.join_only:
            for architecture, part in parts.items():
                yield _build(options, recipe, architecture, part)
                if options.push:
                    yield [options.tool, "push", part]
        if options.join_only or (options.push and not options.no_join):
            yield from _join(options.tool, whole, list(parts.values()))


def _build(options: argparse.Namespace, recipe: Recipe, architecture: str, tag: str) -> Command:
    start = ["docker", "buildx", "build", "--load"] if options.tool == "docker" else [options.tool, "build"]
    return [
        *start,
        f"--platform=linux/{architecture}",
        f"--file=images/{recipe.folder}/Dockerfile",
        *(f"--build-arg={each}" for each in (*recipe.build_args, *options.build_arg)),
        f"--tag={tag}",
        ".",
    ]


def _join(tool: str, whole: str, parts: list[str]) -> Iterator[Command]:
    if tool == "docker":
        yield ["docker", "buildx", "imagetools", "create", f"--tag={whole}", *parts]
        return
    # A list that an earlier run has left would otherwise keep its old images.
    local = f"{whole}-list"
    yield [tool, "manifest", "create", "--amend", local]
    yield [tool, "manifest", "rm", local]
    yield [tool, "manifest", "create", local, *(f"docker://{part}" for part in parts)]
    yield [tool, "manifest", "push", "--all", "--rm", local, f"docker://{whole}"]


def read_options(arguments: list[str]) -> argparse.Namespace:
    [version] = re.findall(r'__version__ = "(.+)"', (REPO / "devpod_spawner/__init__.py").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("images", nargs="*", metavar="IMAGE", help=f"{', '.join(RECIPES)}. Default: all but the last")
    add("--registry", required=True, help="such as ghcr.io/my-lab")
    add("--tag", default=version, help="default: %(default)s")
    add("--arch", action="append", choices=ARCHITECTURES, help="default: both")
    add("--tool", choices=TOOLS, help="default: the first of these that is installed")
    add("--build-arg", action="append", default=[], metavar="NAME=VALUE", help="such as BASE_IMAGE=...")
    add("--push", action="store_true")
    stage = parser.add_mutually_exclusive_group()
    stage.add_argument("--no-join", action="store_true", help="another machine builds the other architecture")
    stage.add_argument(
        "--join-only", action="store_true", help="join what has been pushed, and build nothing"
    )
    add("--dry-run", action="store_true", help="print the commands, and run none")
    options = parser.parse_intermixed_args(arguments)

    options.images, options.arch = options.images or USUAL, options.arch or ARCHITECTURES
    options.registry = options.registry.rstrip("/")
    options.tool = options.tool or next(filter(shutil.which, TOOLS), TOOLS[0])
    for name in options.images:
        if name not in RECIPES:
            parser.error(f"there is no image {name}; choose from {', '.join(RECIPES)}")
        if not set(RECIPES[name].architectures) & set(options.arch):
            parser.error(f"{name} is only for {' and '.join(RECIPES[name].architectures)}")
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)*", options.registry):
        parser.error("--registry takes a host and a path in lower case, with no https://")
    if not re.fullmatch(r"\w[\w.-]{0,120}", options.tag, re.ASCII):
        parser.error("--tag takes letters, digits, dots, hyphens and underscores")
    if len(options.images) > 1 and any(each.startswith("BASE_IMAGE=") for each in options.build_arg):
        parser.error("each image has a base of its own, so name the one that BASE_IMAGE is for")
    if not (options.dry_run or shutil.which(options.tool)):
        parser.error(f"{options.tool} is not installed; install one of {', '.join(TOOLS)}")
    return options


def main(arguments: list[str]) -> int:
    options = read_options(arguments)
    for command in commands(options):
        print(shlex.join(command), flush=True)
        if not options.dry_run and (code := subprocess.call(command, cwd=REPO)):
            hint = " For another machine's architecture, see docs/building-images.md." * ("build" in command)
            print(f"That failed with code {code}, and nothing after it was run.{hint}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
