"""The error that the scripts show without a traceback."""


class SandboxError(Exception):
    """An expected failure. The message says what went wrong and what to do next."""
