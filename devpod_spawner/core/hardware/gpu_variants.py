"""Variants of one GPU model, which are types of their own in a cluster that has several.

The first in order keeps the model's name, so a cluster with one variant only ever shows that name.
"""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

# The longest comes first, so that it is the one removed.
_SUFFIXES = ("-pcie-mps", "-pcie", "-mps")


def suffix(*, pcie: bool, mps: bool) -> str:
    return "-pcie" * pcie + "-mps" * mps


def model_name(name: str) -> str:
    """A type's name without its variant: `h100` for `h100-pcie`."""
    return next((name.removesuffix(each) for each in _SUFFIXES if name.endswith(each)), name)


def with_variants(by_type: Mapping[str, T]) -> dict[str, T]:
    """A setting by GPU type, in which a model's entry also holds for variants that have none."""
    inherited = {name + each: value for name, value in by_type.items() for each in _SUFFIXES}
    return {name: value for name, value in inherited.items() if model_name(name) in by_type} | dict(by_type)
