"""The idle decision, driven through whole lives of a pod, its probe and the hub."""

from dataclasses import dataclass, field
from datetime import timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from devpod_spawner.core.idle import policy as idle
from devpod_spawner.core.idle.policy import IdleClock, Verdict
from devpod_spawner.core.idle.probe import Reading, of_all_ranks
from devpod_spawner.core.settings.policy import IdleSettings
from tests.core.values import NOON

STEP = 30
POLICY = IdleSettings(after="10m", warning="3m", sample_every="30s")
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def reading(*, age=0, uptime=10**6, person=None, compute=None, blind=None, **numbers):
    return Reading(
        v=1,
        age=age,
        uptime=uptime,
        person={"ago": person, "what": "ssh"},
        compute={"ago": compute, "what": "gpu"},
        blind=blind,
        **numbers,
    )


@dataclass
class Life:
    """Knows what really happened, of which the decision sees only what a probe would say."""

    policy: IdleSettings = POLICY
    lag: int = 0
    now: int = 0
    clock: IdleClock = field(default_factory=IdleClock)
    signs: dict = field(default_factory=dict)
    probe_began: int = 0
    last_use: int = 0
    exempt_until: int = 0
    watched: list = field(default_factory=list)
    """The steps in which the hub was up and the probe answered."""
    warnings: list = field(default_factory=list)
    reports: list = field(default_factory=list)
    charged: float = 0
    stopped_at: int | None = None
    stopped_during: str | None = None

    def live(self, *spells):
        for what, steps in spells:
            for _ in range(steps):
                if self.stopped_at is None:
                    self._step(what)
        return self

    def _step(self, what):
        self.now += STEP
        sampled = self.now - self.lag
        for sign in ("person", "compute"):
            if sign in what:
                self.signs[sign] = self.last_use = sampled
        if what == "keep":
            self.clock, self.last_use = idle.kept(self.clock, at(self.now)), self.now
        if what == "exempt":
            self.exempt_until = self.now + 30 * STEP
            self.clock = idle.exempted(self.clock, at(self.exempt_until))
        if what in ("blind", "probe restart"):
            # Whatever went on, nobody saw it.
            self.signs, self.probe_began = {}, sampled
            self.last_use = max(self.last_use, sampled)

        clock = self.clock
        if "hub down" in what:
            self.clock = IdleClock(
                clock.idle_time, clock.sampled_at, clock.kept_at, clock.exempt_until, charged=clock.idle_time
            )
        elif "silent" in what:
            self.clock = idle.unanswered(clock, "No answer.")
        elif "frozen" not in what:
            said = reading(
                age=self.lag,
                uptime=sampled - self.probe_began,
                blind="nvidia-smi fails" if what == "blind" else None,
                **{sign: self.now - when for sign, when in self.signs.items()},
            )
            self.clock, idle_time = idle.charge(idle.observe(clock, said, self.policy, at(self.now)))
            self.charged += idle_time.total_seconds()
            self.watched.append(self.now)
        self._act(what)

    def _act(self, what):
        if "frozen" in what:
            return
        verdict = idle.judge(self.clock, self.policy, at(self.now))
        if verdict is Verdict.WARN:
            self.clock = idle.warned(self.clock, self.policy, at(self.now))
            self.warnings.append(self.now)
        elif verdict is Verdict.REPORT:
            self.reports.append(self.now)
        elif verdict is Verdict.STOP:
            self.stopped_at, self.stopped_during = self.now, what

    def watched_since(self, moment):
        return sum(min(STEP, end - moment) for end in self.watched if end > moment)


EVENTS = ["person", "compute", "keep", "exempt", "blind", "probe restart"]
OUTAGES = ["silent", "hub down", "frozen"]
spells = st.lists(
    st.tuples(st.just("nothing"), st.integers(1, 25))
    | st.tuples(st.sampled_from(EVENTS), st.integers(1, 3))
    | st.tuples(st.sampled_from([*OUTAGES, *(f"compute, {each}" for each in OUTAGES)]), st.integers(3, 40))
    | st.tuples(st.sampled_from(["silent", "hub down", "person, silent", "person, hub down"]), st.just(1)),
    max_size=12,
)
policies = st.builds(
    lambda after, warning: IdleSettings(after=f"{after}s", warning=f"{warning}s", sample_every=f"{STEP}s"),
    st.integers(STEP, 600),
    st.integers(1, 700),
)
lags = st.integers(0, STEP - 1)
LONG_ENOUGH = ("nothing", 80)


@seeded
@given(policies, lags, spells)
@example(POLICY, 0, [("nothing", 19), ("hub down", 40)])
@example(POLICY, 0, [("nothing", 19), ("person, hub down", 1), ("hub down", 40)])
def test_a_pod_is_stopped_in_the_end_and_only_after_a_whole_watched_idle_time_and_warning(policy, lag, story):
    life = Life(policy, lag).live(*story, LONG_ENOUGH)
    assert life.stopped_during == "nothing"
    assert life.watched_since(life.last_use) >= policy.after.total_seconds()
    assert life.warnings[-1] >= max(life.last_use, life.exempt_until)
    assert life.watched_since(life.warnings[-1]) - lag >= policy.warning.total_seconds()


@seeded
@given(policies, lags, spells)
def test_only_watched_time_is_charged_as_idle(policy, lag, story):
    life = Life(policy, lag).live(*story)
    assert 0 <= life.charged <= life.watched_since(0)


@seeded
@given(st.sampled_from(["report", "off"]), lags, spells)
def test_the_other_modes_warn_and_stop_nobody(mode, lag, story):
    life = Life(POLICY.model_copy(update={"mode": mode}), lag).live(*story, LONG_ENOUGH)
    assert (life.warnings, life.stopped_at, life.clock.state) == ([], None, "idle")
    assert bool(life.reports) == (mode == "report")


@pytest.mark.parametrize("what", ["person", "compute", "keep"])
def test_the_clock_starts_when_the_work_ends(what):
    life = Life().live((what, 100))
    assert (life.clock.state, life.warnings, life.charged) == ("active", [], 0)
    life.live(LONG_ENOUGH)
    assert (life.warnings, life.stopped_at, life.charged) == ([3000 + 420], 3000 + 600, 600)


@pytest.mark.parametrize("what", ["silent", "blind", "hub down"])
def test_unknown_is_never_warned_or_stopped(what):
    life = Life().live(("nothing", 10), (what, 1000))
    assert (life.clock.state, life.warnings, life.stopped_at) == ("unknown", [], None)


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_pauses_the_clock(outage):
    life = Life().live(("person", 1), ("nothing", 10), (outage, 1000), ("nothing", 1))
    assert life.clock.idle_time == timedelta(seconds=300)


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_warning_that_an_outage_broke_is_given_again_in_full(outage):
    life = Life().live(("person", 1), ("nothing", 19), (outage, 10), LONG_ENOUGH)
    assert (life.warnings, life.stopped_at) == ([450, 930], 930 + 180)


def test_a_probe_that_remembers_old_activity_cannot_vouch_for_a_gap_in_its_watch():
    life = Life().live(("person", 1), ("nothing", 18))
    clock = idle.observe(life.clock, reading(person=19 * STEP, uptime=4), POLICY, at(life.now + STEP))
    assert (clock.idle_time, clock.stop_after) == (timedelta(seconds=4), None)


def test_one_lost_answer_brings_no_second_warning():
    life = Life().live(("person", 1), ("nothing", 15), ("silent", 1), LONG_ENOUGH)
    assert (life.warnings, life.stopped_at) == ([450], 450 + 180 + 2 * STEP)


def test_activity_that_the_probe_learns_of_late_still_calls_off_the_warning():
    life = Life().live(("person", 1), ("nothing", 18))
    life.signs["person"] = life.now - 100
    life.live(LONG_ENOUGH)
    assert life.warnings == [450, life.stopped_at - 180]
    assert life.stopped_at >= life.signs["person"] + 600


def test_an_exemption_ends_with_a_whole_warning():
    life = Life().live(("person", 1), ("nothing", 18), ("exempt", 1), LONG_ENOUGH)
    assert (life.warnings, life.stopped_at) == ([450, life.exempt_until], life.exempt_until + 180)


def test_memory_held_at_no_use_is_idle():
    holding_memory = reading(gpu_percent=0, gpu_memory_bytes=70 * 2**30)
    assert idle.observe(IdleClock(), holding_memory, POLICY, NOON).state == "idle"


def test_a_probe_that_repeats_an_old_sample_is_unknown():
    life = Life().live(("nothing", 19))
    assert idle.observe(life.clock, reading(age=71), POLICY, at(life.now + 71)).state == "unknown"


@pytest.mark.parametrize("jump", [-86400, 86400])
def test_a_jump_of_the_hubs_clock_stops_nobody(jump):
    life = Life().live(("nothing", 19))
    later = at(life.now + jump)
    assert idle.judge(life.clock, POLICY, later) is Verdict.LEAVE
    clock = idle.observe(life.clock, reading(), POLICY, later)
    assert (clock.idle_time, clock.stop_after) == (life.clock.idle_time, None)


def test_a_job_is_as_busy_as_its_busiest_node():
    ranks = [reading(gpu_percent=0, cpu_cores=1), reading(compute=2, gpu_percent=90, cpu_cores=3)]
    whole = of_all_ranks(ranks)
    assert (whole.gpu_percent, whole.cpu_cores, whole.gpu_memory_bytes) == (45, 4, None)
    assert idle.observe(IdleClock(), whole, POLICY, NOON).state == "active"
    one_blind = of_all_ranks([ranks[0], reading(blind="no driver")])
    assert idle.observe(IdleClock(), one_blind, POLICY, NOON).state == "unknown"


@pytest.mark.parametrize("number", [-1, float("nan"), float("inf"), 1e300, "soon"])
@pytest.mark.parametrize("name", ["age", "uptime", "person", "compute", "gpu_percent", "cpu_cores"])
def test_a_number_that_makes_no_sense_is_no_reading(name, number):
    with pytest.raises(ValueError, match=name):
        reading(**{name: number})


def test_a_probes_words_stay_short_and_plain():
    blind = reading(blind="\x1b[2J\nno driver" + "!" * 1000).blind
    assert blind.startswith("[2J no driver")
    assert len(blind) == 200
