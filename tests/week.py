"""A log whose episodes start over seven days."""

import numpy as np

from tests.samples import changed, ragged_log

DAY = np.timedelta64(24, "h")
FIRST = np.datetime64("2026-03-01T00", "s")


def day(index):
    return str((FIRST + index * DAY).astype("datetime64[D]"))


def week():
    """Steps are two hours apart, so many episodes cross midnight."""
    log = ragged_log(episodes=700)
    start = FIRST + (log["episode_id"].to_numpy() * 7919 % (7 * 24 * 60)) * np.timedelta64(1, "m")
    return changed(log, start=start, timestamp=start + log["step"].to_numpy() * np.timedelta64(2, "h"))


def between(log, column, first, last):
    times = log[column].to_numpy()
    return log.filter((FIRST + first * DAY <= times) & (times < FIRST + last * DAY))
