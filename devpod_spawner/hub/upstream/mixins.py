"""Adding our mixins to whichever authenticator and proxy the operator has chosen."""

from contextlib import suppress
from typing import Any

from jupyterhub.app import JupyterHub
from traitlets import TraitError


def class_with_mixin(setting: str, given: Any, mixin: type) -> Any:
    """The value for `JupyterHub.<setting>`: a subclass of the given class, or of the one that it names."""
    with suppress(TraitError):  # the hub reports a bad value itself
        return _subclass(getattr(JupyterHub, setting).validate(None, given), mixin)
    return given


def ensure_mixin(instance: Any, mixin: type) -> None:
    """Change the class of an object that lacks the mixin.

    The command line or a later line of config can replace the class that `configure` set, and the default
    authenticator is known only to the running hub. Access must be checked all the same.
    """
    if not isinstance(instance, mixin):
        instance.__class__ = _subclass(type(instance), mixin)


def _subclass(base: Any, mixin: type) -> Any:
    """It passes for `base` in logs, in the hub's API and in the sections of config that it reads."""
    namespace = {"__module__": base.__module__, "section_names": base.section_names}
    return type(base)(base.__name__, (mixin, base), namespace)
