"""The real buildah, on the sandbox's local images, as a program that the demo can find on PATH."""

import sys

from sandbox import images
from sandbox.host.tools import install_tools

verb, *arguments = sys.argv[1:]
builder = images.Builder(install_tools())
with builder._workspace() as scratch:
    if verb == "build":
        arguments = [
            "--isolation=chroot",
            "--pull=never",
            *images._own_limits(),
            *images._host_mounts(scratch),
            *arguments,
        ]
    builder._buildah(scratch, verb, *arguments)
