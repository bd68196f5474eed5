"""Puts a staged result in place, safely if the process is killed or if another attempt does the same meanwhile.

An attempt is one try at publishing a run; a runner may make several. It writes the whole result into a folder of its
own, and then a plan. From there on it only goes forward:

1. remove the earlier `run.json`, so that nobody takes the folder for a whole result;
2. remove the earlier files that the new result lacks;
3. move each new file onto its name, which is atomic;
4. move the new `run.json` in.

Attempts of one run write the same tables, and none takes away a table that the run needs, so their steps may
interleave. After a kill, the plan says which files are ours, and whoever finds it can finish the swap.
"""

import json
from dataclasses import asdict, dataclass
from typing import Self

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.runs.ownership import FAILED_REJECTS, REJECTS, STAGING, owner_of, stored_object
from ope_beam.runs.record import RUN

_PLAN = "plan.json"
_EARLIER = ".earlier"


@dataclass
class Plan:
    """The content of `plan.json`. Names are relative to the run folder, and leave out `run.json`."""

    run_id: str
    writes: list[str]  # the new result's files
    removes: list[str]  # the earlier files that it lacks
    replaces_result: bool  # whether the folder held a whole result


@dataclass
class Swap:
    """The move of one attempt's files into the run folder."""

    folder: str
    staged: str  # the attempt's own folder
    plan: Plan

    @classmethod
    def all_in(cls, folder: str) -> list[Self]:
        """Those that are planned and not finished."""
        staging = storage.join(folder, STAGING)
        names = storage.names_in(staging)
        attempts = [name.removesuffix(f"/{_PLAN}") for name in names if name.endswith(f"/{_PLAN}")]
        swaps = []
        for attempt in attempts:
            staged = storage.join(staging, attempt)
            plan = stored_object(storage.join(staged, _PLAN), Plan)
            if plan and f"{attempt}/{RUN}" in names:
                swaps.append(cls(folder, staged, plan))
        return swaps

    def record(self) -> None:
        """Writes the plan. From then on, any process can finish the swap.

        Writing it takes a move, so credentials that cannot move a file fail before the earlier result is removed.
        """
        storage.write_whole(storage.join(self.staged, _PLAN), json.dumps(asdict(self.plan)).encode())
        self._require_staged([*self.plan.writes, RUN])

    def finish(self) -> None:
        """Does the four steps. It may be called again after it was cut short."""
        owner = owner_of(self.folder)
        if owner and owner.id == self.plan.run_id:
            return
        self._require_staged([RUN])  # a swap that was cancelled must not take the other job's result away
        if owner:
            storage.delete_all(self.folder, [RUN])
        storage.delete_all(self.folder, self.plan.removes)
        for subfolder in (REJECTS, FAILED_REJECTS):
            if _any_in(subfolder, self.plan.removes) and not _any_in(subfolder, self.plan.writes):
                storage.delete_if_empty(storage.join(self.folder, subfolder))
        storage.move_all(self.staged, self.folder, storage.existing(self.staged, self.plan.writes))
        storage.move_all(self.staged, self.folder, [RUN])

    def _require_staged(self, names: list[str]) -> None:
        """A job that publishes clears what others have staged, which it takes for the remains of killed ones."""
        if storage.existing(self.staged, names) != names:
            raise InputError(
                f"Another job wrote to {self.folder} at the same time, so this result was not put in place. "
                "Give each job its own --output."
            )

    def cancel(self) -> None:
        """Without its `run.json`, it can never be finished."""
        storage.delete_all(self.staged, [RUN])


def _any_in(subfolder: str, names: list[str]) -> bool:
    return any(name.startswith(f"{subfolder}/") for name in names)


def restore_set_aside(folder: str) -> None:
    """Writers of format version 1 moved a result to `.earlier/` while they replaced it. A kill left it there."""
    earlier = storage.join(folder, _EARLIER)
    owner = owner_of(earlier)
    if owner:
        storage.move_all(earlier, folder, storage.existing(earlier, owner.outputs))
        storage.move_all(earlier, folder, [RUN])


def was_cut_short(folder: str) -> bool:
    """For a folder without `run.json`: whether a whole result waits to be put in place."""
    if any(swap.plan.replaces_result for swap in Swap.all_in(folder)):
        return True
    return owner_of(storage.join(folder, _EARLIER)) is not None
