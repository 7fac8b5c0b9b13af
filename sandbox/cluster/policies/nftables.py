"""Loads rules with the nftables library. Its program comes with a service, which the sandbox must not install."""

import ctypes
from functools import cache
from pathlib import Path

from sandbox.errors import SandboxError
from sandbox.host import linux


def load(ruleset: str, network: Path) -> None:
    """Load the rules into the packet filter of that network namespace, and no other."""
    library = _library()
    with linux.visit_network(network):
        context = ctypes.c_void_p(library.nft_ctx_new(0))
        try:
            if library.nft_run_cmd_from_buffer(context, ruleset.encode()):
                raise SandboxError(f"nftables refused the rules for {network.name}.")
        finally:
            library.nft_ctx_free(context)


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libnftables.so.1")
    library.nft_ctx_new.restype = ctypes.c_void_p
    return library
