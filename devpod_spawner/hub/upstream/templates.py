"""Our templates, in front of the hub's."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, PrefixLoader
from jinja2.ext import Extension


class OurTemplates(Extension):
    """Wraps the hub's loader, so that our `page.html` extends the operator's, as `hub/page.html`.

    On `template_paths`, whichever of the two came first would hide the other.
    """

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        assert environment.loader
        theirs = environment.loader
        environment.loader = ChoiceLoader(
            [PackageLoader("devpod_spawner.hub"), PrefixLoader({"hub": theirs}), theirs]
        )
