"""Offering the kernel that the pod's init provides where the image has none."""

from .marks import RUN

KERNELS = RUN / "jupyter-data" / "kernels"


def load(server):
    if KERNELS.exists():
        server.kernel_spec_manager.kernel_dirs.append(
            str(KERNELS)
        )  # last, so that it hides none of the image's
