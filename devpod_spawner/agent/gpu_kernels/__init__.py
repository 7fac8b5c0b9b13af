"""GPU kernels: a relay in a dev pod with no GPU, and a host for the real kernel in a job that comes and goes.

Both run on the Python of the pod's kernel, with the standard library and its pyzmq.
"""
