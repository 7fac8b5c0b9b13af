"""How to pickle the values of NumPy, pandas and torch, whose own ways lose shared memory, gradients and hooks.

None of them is imported here: a kernel that has not imported one has no values of it.
"""

import array
import contextlib
import functools
import logging
import mmap
import operator
import random
import sys
from typing import Any

from . import rebuild
from .definitions import CACHED_FUNCTION, Reduced, Unsaveable, is_importable, with_state
from .memory import CPU, Region, mapped_files

# Stands for the loader's `Memory`.
MEMORY = object()
MAPPED = "it is mapped from a file"
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class Libraries:
    """Reduces the libraries' values, and collects the regions of memory that they need."""

    def __init__(self) -> None:
        self.regions: list[Region] = []
        self.size = 0
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._storages: dict[int, Any] = {}
        self._numpy: Any = sys.modules.get("numpy")
        self._torch: Any = sys.modules.get("torch")
        self._frame: Any = getattr(sys.modules.get("pandas.core.generic"), "NDFrame", None)
        self._model: Any = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)

    def forget_regions(self, start: int) -> None:
        self.size -= sum(region.size for region in self.regions[start:])
        del self.regions[start:]
        self._numbers = {key: number for key, number in self._numbers.items() if number < start}

    def reduce(self, value: Any) -> Reduced:
        kind = type(value)
        if self._numpy and issubclass(kind, self._numpy.ndarray):
            return self._reduce_array(value)
        if self._numpy and kind is self._numpy.void and value.base is not None:  # a row, which is a view
            return operator.getitem, (self._numpy.asarray(value), ())
        if self._frame and issubclass(kind, self._frame):
            return _reduce_frame(value)
        if str(kind.__module__).partition(".")[0] == "pandas":
            return _reduce_pandas(value)
        return self._reduce_torch(value) if self._torch else None

    @functools.cached_property
    def _mapped_files(self) -> list[range]:
        return mapped_files()

    def _number(self, kind: Any, region: Region) -> int:
        key = kind, *region[:3]
        if key not in self._numbers:
            if region.device != CPU:
                # Other streams may still be writing. After a CUDA error this raises, and the CPU's values are saved.
                self._torch.cuda.synchronize(region.device)
            elif any(region.address in each for each in self._mapped_files):
                raise Unsaveable(MAPPED)
            self._numbers[key] = len(self.regions)
            self.regions.append(region)
            self.size += region.size
        return self._numbers[key]

    def _reduce_array(self, value: Any) -> Reduced:
        numpy, kind = self._numpy, type(value)
        root, owner = _owners(value, numpy.ndarray)
        if isinstance(owner, mmap.mmap):
            raise Unsaveable(MAPPED)
        if kind is not numpy.ndarray:
            if kind.__reduce__ is not numpy.ndarray.__reduce__ and kind.__name__ != "MaskedArray":
                return None
            plain = numpy.ndarray.view(value, numpy.ndarray)
            return with_state(
                rebuild.array_as, (plain, kind), rebuild.update_dict, getattr(value, "__dict__", {})
            )
        if not value.nbytes:
            return None
        start, end = _bounds(root)
        if isinstance(owner, bytearray | array.array):
            start = _bounds(numpy.frombuffer(owner, "uint8"))[0]
        layout = value.shape, value.dtype, _address(value) - start, value.strides
        writeable = value.flags.writeable
        if value.dtype.hasobject or root.dtype.hasobject:
            return self._reduce_objects(value, root, layout)
        if isinstance(owner, bytearray | array.array):
            return rebuild.array_over, (owner, layout, writeable)
        return rebuild.array, (
            MEMORY,
            self._number("array", Region(CPU, start, end - start, root)),
            layout,
            writeable,
        )

    def _reduce_objects(self, value: Any, root: Any, layout: tuple[Any, ...]) -> Reduced:
        """Reduce an array whose memory holds pointers."""
        if value.dtype.kind == root.dtype.kind == "O" and root.flags.forc:
            if value is not root:
                return rebuild.view_of_objects, (root, layout, value.flags.writeable)
            arguments = value.shape, value.dtype, "C" if value.flags.c_contiguous else "F"
            state = value.ravel("K").tolist(), value.flags.writeable
            return with_state(self._numpy.empty, arguments, rebuild.fill_objects, state)
        if value is root:
            return None
        raise Unsaveable("it is a view of an array of objects that would come apart from it")

    def _reduce_torch(self, value: Any) -> Reduced:
        torch, kind = self._torch, type(value)
        if issubclass(
            kind, torch.nn.parameter.UninitializedTensorMixin
        ):  # a lazy module's, before its first call
            return kind, (value.requires_grad, value.device, value.dtype)
        if issubclass(kind, torch.Tensor):
            return self._reduce_tensor(value)
        if kind is getattr(torch, "UntypedStorage", None):
            if value.device.type not in (CPU, "cuda"):
                raise Unsaveable(f"it is on the device {value.device}")
            region = Region(str(value.device), value.data_ptr(), value.nbytes(), value)
            return rebuild.storage, (MEMORY, self._number(value._cdata, region))
        if kind is getattr(torch, "TypedStorage", None):
            return rebuild.typed_storage, (self._storage(value._untyped_storage), value.dtype)
        if kind is torch.device and value.type == "cuda" and torch.cuda.is_available():
            return rebuild.device, (MEMORY, str(value))
        if (
            issubclass(kind, torch.optim.Optimizer)
            and kind.__getstate__ is torch.optim.Optimizer.__getstate__
        ):
            # That `__getstate__` drops hooks, and a subclass's own attributes.
            return with_state(rebuild.optimizer, (kind,), rebuild.update_dict, vars(value))
        if issubclass(kind, torch.nn.Module) and "parametrizations" in vars(value).get("_modules", ()):
            # Its `__getstate__` refuses, since plain pickle could not find its class.
            return with_state(rebuild.instance, (object, kind), rebuild.update_dict, vars(value))
        if self._model and issubclass(kind, self._model) and kind.__reduce__ is vars(object)["__reduce__"]:
            return rebuild.pretrained_model, (kind,), *value.__reduce_ex__(2)[2:]
        if issubclass(kind, torch.utils.data.DataLoader) and getattr(value, "_iterator", None) is not None:
            # Its persistent workers start again at the next epoch.
            state = vars(value) | {"_iterator": None}
            return with_state(rebuild.instance, (object, kind), rebuild.update_dict, state)
        return None

    def _storage(self, storage: Any) -> Any:
        """The one Python object for a storage. Before torch 2.1, each call gives a new one."""
        return self._storages.setdefault(storage._cdata, storage)

    def _reduce_tensor(self, value: Any) -> Reduced:
        torch, kind = self._torch, type(value)
        hooks = {name: found for name in TENSOR_HOOKS if (found := getattr(value, name, None)) is not None}
        is_leaf = value.is_leaf
        grad = value.grad if is_leaf or value.retains_grad else None
        state = is_leaf and value.requires_grad, grad, hooks if is_leaf else {}, vars(value)
        is_plain = (
            value.layout is torch.strided
            and value.device.type in (CPU, "cuda")
            and not (value.is_quantized or value.is_nested or any(getattr(value, "names", ())))
            and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
            and kind.__reduce_ex__ in (torch.Tensor.__reduce_ex__, torch.nn.Parameter.__reduce_ex__)
        )
        if not is_plain:
            reduced = (value if is_leaf else value.detach()).__reduce_ex__(2)
            return with_state(*reduced, rebuild.finish_tensor, state) if len(reduced) == 2 else reduced  # type: ignore
        layout = tuple(value.shape), value.dtype, value.storage_offset(), value.stride()
        flags = value.is_conj(), value.is_neg(), value.is_inference()
        if _is_a_simple_view(value, torch):
            # So that autograd, too, takes a write to one for a write to the other.
            return with_state(rebuild.tensor_view, (value._base, layout), rebuild.finish_tensor, state)
        arguments = kind, self._storage(value.untyped_storage()), layout, flags
        return with_state(rebuild.tensor, arguments, rebuild.finish_tensor, state)


def _is_a_simple_view(value: Any, torch: Any) -> bool:
    """Whether `as_strided` on a tensor's base gives it again."""
    base = value._base
    return (
        type(value) is type(base) is torch.Tensor
        and base.layout is torch.strided
        and base.dtype is value.dtype
        and not any(each.requires_grad or each.is_conj() or each.is_neg() for each in (value, base))
        and base.untyped_storage()._cdata == value.untyped_storage()._cdata
    )


def _reduce_frame(value: Any) -> Reduced:
    """Keep the attributes that a cell gave a frame or a series, such as `frame.name`."""
    own = value.__reduce_ex__(2)
    if len(own) < 3 or not isinstance(own[2], dict):
        return None
    added = {
        name: each for name, each in vars(value).items() if not (name[0] == "_" or hasattr(type(value), name))
    }
    return *own[:2], added | own[2]


def _reduce_pandas(value: Any) -> Reduced:
    """Keep pandas' record of who shares memory. Without it, a write to one frame would change its lazy copies."""
    kind, pandas = type(value), sys.modules["pandas"]
    if kind.__name__ == "BlockValuesRefs":
        return kind, ()
    if kind.__name__ == "SingleBlockManager":  # its own way leaves out the block
        return kind, (value.blocks[0], value.axes[0])
    if issubclass(kind, pandas.core.internals.blocks.Block):
        references, track = getattr(value, "refs", None), rebuild.track_block
    elif issubclass(kind, pandas.Index) and not issubclass(kind, pandas.RangeIndex | pandas.MultiIndex):
        references, track = getattr(value, "_references", None), rebuild.track_index  # type: ignore[assignment]
    else:
        return None
    if references is None:
        return None
    function, arguments, *_ = value.__reduce__()
    return with_state(function, arguments, track, references)


def _address(value: Any) -> int:
    return int(value.__array_interface__["data"][0])


def _bounds(value: Any) -> tuple[int, int]:
    spans = [(length - 1) * stride for length, stride in zip(value.shape, value.strides, strict=True)]
    start = _address(value)
    return start + sum(min(span, 0) for span in spans), start + sum(
        max(span, 0) for span in spans
    ) + value.itemsize


def _owners(value: Any, ndarray: type) -> tuple[Any, Any]:
    """The last array in the chain of a view's bases, and whatever else owns the memory of that."""
    root = owner = value
    while (base := owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)) is not None:
        owner = base
        root = base if isinstance(base, ndarray) else root
    return root, owner


def what_is_lost(value: Any) -> str | None:
    """The words for what does not come back with a value, if anything."""
    kind, torch = type(value), sys.modules.get("torch")
    if torch and issubclass(kind, torch.Tensor) and value.grad_fn is not None:
        return "Restored without their autograd graph, as if detached"
    if (
        torch
        and kind is torch.nn.Parameter
        and value.is_cpu
        and value.layout is torch.strided
        and value.is_shared()
    ):
        return "Restored outside shared memory, until you call share_memory() again"
    if kind is CACHED_FUNCTION and value.cache_info().currsize and not is_importable(value):
        return "Restored with an empty cache"
    if issubclass(kind, logging.Logger) and (value.handlers or value.level):
        return "Restored without the handlers and levels that cells gave their loggers"
    return None


def random_states() -> dict[str, Any]:
    """What `rebuild.set_random_states` puts back."""
    states: dict[str, Any] = {"random": random.getstate()}
    if numpy := sys.modules.get("numpy.random"):
        generator = numpy.get_bit_generator() if hasattr(numpy, "get_bit_generator") else None
        states["numpy"] = generator, numpy.get_state(legacy=False)
    if torch := sys.modules.get("torch"):
        gpus: list[Any] = []
        with contextlib.suppress(RuntimeError):  # a CUDA error
            gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        next_hook = torch.utils.hooks.RemovableHandle.next_id
        states["torch"] = torch.initial_seed(), torch.get_rng_state(), gpus, next_hook
    return states
