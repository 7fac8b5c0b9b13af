"""The bytes of arrays and tensors, which are streamed to a file of their own, with no copy in memory.

A region is the memory of one array or storage. Regions that overlap, as after `torch.from_numpy`, are written as one
block and read into one, so they still share memory.
"""

import ctypes
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

CHUNK_BYTES = 32 * 2**20
ALIGNMENT = 64
CPU = "cpu"


class Region(NamedTuple):
    """A range of memory, and the array or storage that keeps it alive."""

    device: str
    address: int
    size: int
    owner: Any


class Block(NamedTuple):
    """A range of the file. `skew` is how far past an aligned address it began."""

    device: str
    position: int
    size: int
    skew: int
    regions: int


def mapped_files() -> list[range]:
    """The addresses at which a write reaches a file. Shared memory and devices are not files here."""
    with open("/proc/self/maps", errors="replace") as maps:
        rows = [line.split(None, 5) for line in maps if " rw-s " in line]
    return [
        range(*(int(each, 16) for each in addresses.split("-")))
        for addresses, *_, path in rows
        if path.startswith("/") and not path.startswith("/dev/") and not path.endswith("(deleted)\n")
    ]


def device_for(device: str, gpus: int) -> str:
    """Where to put what was on `device`, in a kernel that sees so many GPUs."""
    return device if int(device.partition(":")[2] or 0) < gpus else CPU


def write_memory(regions: list[Region], file: BinaryIO, check: Callable[[], None]) -> dict[str, Any]:
    """Write the regions, and return the layout that `Memory` needs. `check` may raise, to give up."""
    groups: list[list[int]] = []
    ends: list[int] = []
    for index in sorted(range(len(regions)), key=lambda each: regions[each][:2]):
        device, address, size, _ = regions[index]
        if groups and regions[groups[-1][0]].device == device and address < ends[-1]:
            groups[-1].append(index)
            ends[-1] = max(ends[-1], address + size)
        else:
            groups.append([index])
            ends.append(address + size)
    blocks: list[Block] = []
    places: list[Any] = [None] * len(regions)
    for group, end in zip(groups, ends, strict=True):
        device, start, _, _ = regions[group[0]]
        blocks.append(Block(device, file.tell(), end - start, start % ALIGNMENT, len(group)))
        written = start
        for index in group:
            region = regions[index]
            places[index] = len(blocks) - 1, region.address - start, region.size
            for chunk in _chunks(region, written - region.address):
                check()
                file.write(chunk)
            written = max(written, region.address + region.size)
    return {"blocks": blocks, "regions": places}


def _chunks(region: Region, skip: int) -> Iterator[Any]:
    for start in range(skip, region.size, CHUNK_BYTES):
        size = min(CHUNK_BYTES, region.size - start)
        if region.device == CPU:
            yield _bytes_at(region.address + start, size)
        else:
            copy = _as_tensor(region.owner)[start : start + size].cpu()
            yield _bytes_at(copy.data_ptr(), size)


def _bytes_at(address: int, size: int) -> memoryview:
    # One array type for all sizes, since ctypes keeps each type that it makes.
    return memoryview((ctypes.c_char * CHUNK_BYTES).from_address(address)).cast("B")[:size]


def _as_tensor(storage: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class Memory:
    """Reads regions back, each block when it is first needed. `moved` gets the GPUs that are no longer there."""

    def __init__(self, layout: dict[str, Any], file: BinaryIO) -> None:
        self._blocks = [Block(*block) for block in layout["blocks"]]
        self._regions, self._file = layout["regions"], file
        self._read: dict[int, Any] = {}
        self.moved: set[str] = set()

    def place(self, device: str) -> str:
        """The device for what was on this one."""
        if device == CPU:
            return CPU
        cuda = importlib.import_module("torch").cuda
        if (place := device_for(device, cuda.device_count() if cuda.is_available() else 0)) != device:
            self.moved.add(device)
        return place

    def release(self) -> None:
        """Let go of the blocks, so that deleting a restored tensor frees its memory."""
        self._read.clear()

    def array(self, region: int) -> Any:
        """A region as a NumPy array of bytes."""
        number, offset, size = self._regions[region]
        if number not in self._read:
            block = self._blocks[number]
            spare = importlib.import_module("numpy").empty(block.size + ALIGNMENT, "uint8")
            start = (block.skew - spare.ctypes.data) % ALIGNMENT
            self._fill(spare.ctypes.data + start, block.position, block.size)
            self._read[number] = spare[start : start + block.size]
        return self._read[number][offset : offset + size]

    def storage(self, region: int) -> Any:
        """A region as a torch storage."""
        torch = importlib.import_module("torch")
        number, offset, size = self._regions[region]
        block = self._blocks[number]
        if block.device == CPU and block.regions > 1 and importlib.util.find_spec("numpy"):
            return torch.from_numpy(self.array(region)).untyped_storage()
        if number not in self._read:
            self._read[number] = self._read_tensor(torch, block)
        whole = self._read[number].untyped_storage()
        # A slice of a storage shares its memory, but cannot be resized.
        return whole[offset : offset + size] if block.regions > 1 else whole

    def _read_tensor(self, torch: Any, block: Block) -> Any:
        whole = torch.empty(block.size, dtype=torch.uint8, device=self.place(block.device))
        if whole.device.type == CPU:
            self._fill(whole.data_ptr(), block.position, block.size)
            return whole
        staging = torch.empty(min(CHUNK_BYTES, block.size), dtype=torch.uint8, device=CPU)
        for start in range(0, block.size, CHUNK_BYTES):
            size = min(CHUNK_BYTES, block.size - start)
            self._fill(staging.data_ptr(), block.position + start, size)
            whole[start : start + size].copy_(staging[:size])
        return whole

    def _fill(self, address: int, position: int, size: int) -> None:
        self._file.seek(position)
        for start in range(0, size, CHUNK_BYTES):
            chunk = _bytes_at(address + start, min(CHUNK_BYTES, size - start))
            if self._file.readinto(chunk) != len(chunk):  # type: ignore[attr-defined]
                raise EOFError("its saved data is cut short")
