"""The failures that the client expects."""


class DevPodError(Exception):
    """An expected failure. `message` gives the cause and the next step, and `reason` is a stable code."""

    def __init__(self, message: str, reason: str, field: str | None = None) -> None:
        super().__init__(message, reason)
        self.field = field  # the part of the request at fault, such as data.0.url
        self.message = message
        self.reason = reason

    def __str__(self) -> str:
        return self.message


class NotSignedIn(DevPodError):
    """There is no token, or the hub no longer takes it."""

    def __init__(self, message: str, reason: str = "not_signed_in") -> None:
        super().__init__(message, reason)


class Unreachable(DevPodError):
    """The hub or the pod did not answer. Trying again later may work."""

    def __init__(self, message: str, reason: str = "unreachable") -> None:
        super().__init__(message, reason)


def cause_of(error: OSError) -> str:
    return error.strerror or str(error) or type(error).__name__
