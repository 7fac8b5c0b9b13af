"""Sweeps: from a grid and a list of trials to each trial's request."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.jobs.command import check_sizes, is_filled_later, with_values
from devpod_spawner.core.jobs.command_text import PARAMETER_NAME, PLACEHOLDER
from devpod_spawner.core.jobs.sweep_text import MOST_TRIALS, check_sole_value
from devpod_spawner.core.pods.variables import MOST_ENTRY_BYTES

_LARGEST_SWEEP = 16 * 2**20
_LARGEST_TRIAL = 2**20 // 2


def expand(request: SubmitJob) -> list[dict[str, str]]:
    """The parameters of each trial. Empty for a request that is no sweep."""
    if not (request.sweep or request.trials):
        if request.best:
            raise Refusal(
                "bad_sweep", "best picks a sweep's trial, and this is one job. Leave it out.", "best"
            )
        if request.max_parallel:
            raise Refusal(
                "bad_sweep", "max_parallel limits a sweep, and this is one job. Leave it out.", "max_parallel"
            )
        check_sizes(request, {})
        return []
    if request.best is not None and not re.fullmatch(r"(min|max):.+", request.best):
        message = "best takes min: or max: and a name from the trials' results.json, as in min:loss."
        raise Refusal("bad_sweep", message, "best")
    count = math.prod(map(len, request.sweep.values())) * (len(request.trials) or 1)
    if count > MOST_TRIALS:
        message = f"This sweep has {count:,} trials, and the limit is {MOST_TRIALS:,}. Split it, or use fewer values."
        raise Refusal("too_many_trials", message, "sweep" if request.sweep else "trials")
    for name in {*request.sweep, *itertools.chain(*request.trials)}:
        if not re.fullmatch(PARAMETER_NAME, name):
            raise Refusal(
                "bad_sweep", f"{quoted(name)} cannot name a parameter. Use letters, digits and _.", "sweep"
            )
    if twice := request.sweep.keys() & itertools.chain(*request.trials):
        raise Refusal(
            "bad_sweep", f"{min(twice)} is in both sweep and trials. Keep it in one.", f"sweep.{min(twice)}"
        )
    for name, values in request.sweep.items():
        if len(values) == 1:
            check_sole_value(name, values[0])
    trials = [
        {**listed, **dict(zip(request.sweep, values, strict=True))}
        for listed in request.trials or [{}]
        for values in itertools.product(*request.sweep.values())
    ]
    _check_placeholders(request, trials)
    return trials


def _check_placeholders(request: SubmitJob, trials: list[dict[str, str]]) -> None:
    texts = [*request.command, *request.env.values()]
    uses = Counter(name for text in texts for name in PLACEHOLDER.findall(text))
    fixed, total = sum(len(text.encode()) + 4 for text in texts), 0
    for number, parameters in enumerate(trials, start=1):
        if missing := next(
            (name for name in uses if name not in parameters and not is_filled_later(name, request)), None
        ):
            raise Refusal(
                "bad_sweep",
                f"{{{{ {missing[:60]} }}}} has no value in trial {number}.{suggestion(missing, parameters)} "
                f"Its parameters are: {', '.join(parameters)}.",
                "command",
            )
        size = fixed + sum(len(value.encode()) * (uses[name] + 1) for name, value in parameters.items())
        total += size
        if size > _LARGEST_TRIAL or total > _LARGEST_SWEEP:
            raise Refusal(
                "too_large",
                "A trial may come to 512 KiB, and a sweep to 16 MiB. Put long values in files.",
                "sweep",
            )
        if size > MOST_ENTRY_BYTES // 8:  # quoting and escaping may make it longer
            check_sizes(trial_request(request, parameters), parameters)
    if not any("DEVPOD_PARAMETERS" in text for text in texts):
        _check_used(request, set(uses))


def _check_used(request: SubmitJob, used: set[str]) -> None:
    """Refuse a parameter that has no effect, since results would be labelled with it. A trial may carry a label."""
    unused = [name for name in request.sweep if name not in used]
    seen: dict[frozenset[tuple[str, str]], dict[str, str]] = {}
    for trial in request.trials:
        twin = seen.setdefault(frozenset(each for each in trial.items() if each[0] in used), trial)
        unused += [name for name in twin | trial if twin.get(name) != trial.get(name)]
    if unused:
        name = unused[0]
        raise Refusal(
            "bad_sweep",
            f"The command and its variables never name {{{{ {name} }}}}, so trials that differ in it would run "
            f"the same thing. Add it, as in: --{name} '{{{{ {name} }}}}'. If your program reads DEVPOD_PARAMETERS "
            "instead, say so with the variable PARAMETERS=$DEVPOD_PARAMETERS "
            "(--env 'PARAMETERS=$DEVPOD_PARAMETERS').",
            f"sweep.{name}" if name in request.sweep else "trials",
        )


def trial_request(request: SubmitJob, parameters: Mapping[str, str]) -> SubmitJob:
    """The plain job that one trial is. With no parameters, the request as it is."""
    if not parameters:
        return request
    no_sweep: dict[str, object] = {"sweep": {}, "trials": [], "max_parallel": None, "best": None}
    return with_values(request, parameters).model_copy(update=no_sweep)
