"""GPU kernels: the real relay, job wrapper, host and ipykernel, with a scripted hub."""
