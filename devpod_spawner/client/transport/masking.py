"""The XOR mask that a WebSocket client must apply to every byte it sends."""

from collections.abc import Callable
from functools import cache

Masker = Callable[[bytes | memoryview, bytes], bytes | bytearray]

_BULK_BYTES = 16 * 1024


def mask(data: bytes | memoryview, key: bytes) -> bytes | bytearray:
    return (_bulk_masker() if len(data) >= _BULK_BYTES else mask_by_table)(data, key)


def mask_by_table(data: bytes | memoryview, key: bytes) -> bytearray:
    masked = bytearray(data)
    for lane in range(4):
        masked[lane::4] = masked[lane::4].translate(_xor_table(key[lane]))
    return masked


@cache
def _xor_table(key: int) -> bytes:
    return bytes(value ^ key for value in range(256))


@cache
def _bulk_masker() -> Masker:
    """The fastest masker at hand. It is loaded on the first large frame, so connecting does not pay for it."""
    try:
        return _compiled_masker() or mask_by_table
    except Exception:  # beside the zipapp it is the host's package, in any state
        return mask_by_table


def _compiled_masker() -> Masker | None:
    """Load only the C extension of `websockets`. Importing the package takes as long as sending 10 MiB."""
    from importlib.machinery import PathFinder
    from importlib.util import find_spec, module_from_spec

    package = find_spec("websockets")
    spec = package and PathFinder.find_spec("websockets.speedups", package.submodule_search_locations)
    if not (spec and spec.loader):
        return None
    extension = module_from_spec(spec)
    spec.loader.exec_module(extension)
    masker: Masker = extension.apply_mask
    return masker
