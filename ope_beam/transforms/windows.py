"""Refuses, as the pipeline is built, the windows and triggers under which a result could be wrong."""

import apache_beam as beam
from apache_beam.transforms.trigger import AfterWatermark, DefaultTrigger
from apache_beam.transforms.window import FixedWindows

from ope_beam.config import Config
from ope_beam.errors import InputError
from ope_beam.transforms.base import is_one_window

_USE_FIXED = "Apply beam.WindowInto(beam.window.FixedWindows(seconds)) first, with no other argument."


def require_one_firing(collection: beam.PCollection) -> None:
    """Each further firing of a window would count its episodes again, or in parts."""
    windowing = collection.windowing
    if windowing.triggerfn not in (DefaultTrigger(), AfterWatermark()):
        raise InputError(f"A window must fire once, but the input has the trigger {windowing.triggerfn}. {_USE_FIXED}")
    if windowing.windowfn.is_merging():
        raise InputError(f"Windows that merge, such as sessions, cannot be evaluated. {_USE_FIXED}")
    if not collection.is_bounded and windowing.allowed_lateness > 0:
        raise InputError(f"A window must fire once, but allowed_lateness fires it again for late rows. {_USE_FIXED}")
    if not collection.is_bounded and is_one_window(collection):
        raise InputError(f"The input is a stream in the global window, which never ends. {_USE_FIXED}")


def require_whole_episodes(steps: beam.PCollection, config: Config) -> None:
    """For windowed episodes of several rows."""
    if config.session_gap:
        raise InputError(
            "A window's edge would cut sessions, so --session-gap needs a bounded input in the global window. For a "
            "result per period, evaluate each with its own --starts-in."
        )
    _require_fixed(steps, "an episode")
    if not steps.is_bounded and config.time and not config.episode_rows:
        raise InputError(
            "In a stream, --time cannot show that a window's edge has cut an episode. Give each row its step and "
            "leave out --time, or send each episode as one row, with --episode-rows."
        )


def require_joinable(decisions: beam.PCollection, outcomes: beam.PCollection) -> None:
    if not (decisions.is_bounded and outcomes.is_bounded):
        raise InputError(
            "In a stream, an outcome may come after its decision's window has closed, and would look like none. "
            "Join them earlier in your pipeline and leave out --join-on, or evaluate stored logs."
        )
    if decisions.windowing.windowfn != outcomes.windowing.windowfn:
        raise InputError(
            "The decisions and the outcomes have different windows. Give both the same beam.WindowInto, and pass "
            "them as {'decisions': ..., 'outcomes': ...}."
        )
    if not is_one_window(decisions):
        _require_fixed(decisions, "a decision and its outcomes")


def _require_fixed(collection: beam.PCollection, what: str) -> None:
    windowfn = collection.windowing.windowfn
    if not isinstance(windowfn, FixedWindows):
        raise InputError(
            f"{type(windowfn).__name__} could cut {what} at a window's edge. {_USE_FIXED} For longer or overlapping "
            "periods, combine their results with ope_beam.merge."
        )
