"""The list of cases. Each is a module with `measure(setting)`, which gives these figures and perhaps more."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """A benchmark, and the names of the figures that it gives."""

    name: str
    figures: tuple[str, ...]
    needs_root: bool = True


# Those before `starts` run before any sandbox has started, and the last one breaks the sandbox.
CASES = (
    Case("queue", ("admit_growth", "promises_kept"), needs_root=False),
    Case(
        "trace",
        (
            "mean_wait_ratio",
            "large_p95_ratio",
            "longest_wait_ratio",
            "likely_error_ratio",
            "likely_range_holds",
        ),
        needs_root=False,
    ),
    Case(
        "variables",
        ("variables_save_ratio", "variables_restore_ratio", "variables_memory_ratio"),
        needs_root=False,
    ),
    Case("copies", ("copy_sparse_ratio", "copy_large_ratio", "copy_small_ratio"), needs_root=False),
    Case("staging", ("staging_ratio", "staging_again_ratio"), needs_root=False),
    Case("environments", ("environment_build_ratio", "environment_reuse_ratio"), needs_root=False),
    Case(
        "scale",
        (
            "scale_p95_ratio",
            "scale_stall_ms",
            "scale_start_stall_ms",
            "scale_memory_mib",
            "scale_growth_mib",
        ),
    ),
    Case("sweeps", ("sweep_ratio", "sweep_growth", "lists_ratio", "page_growth")),
    Case("starts", ("start_ratio", "ready_lag_s", "shell_ratio")),
    Case("turns", ("turn_ratio",)),
    Case("ssh", ("ssh_ratio", "ssh_forward_ratio", "ssh_direct_ratio", "connect_ratio")),
    Case("jobs", ("submit_ratio", "handoff_s")),
    Case("resubmit", ("resubmit_ratio",)),
    Case(
        "transfers",
        (
            "sync_first_ratio",
            "sync_ratio",
            "sync_watch_ratio",
            "cp_up_ratio",
            "cp_down_ratio",
            "fetch_ratio",
            "download_ratio",
        ),
    ),
    Case("logs", ("logs_ratio",)),
    Case("kernels", ("kernel_cell_ratio", "kernel_wake_ratio")),
    Case("chaos", ("faults", "violations")),
)
