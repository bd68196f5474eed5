"""For --episode-rows: turns one row per episode, with its steps in lists, into one row per step.

A list of something that belongs to an action has one element per step. Other lists may have one more, for the state
after the last action. A column that holds no lists has one value for the whole row.
"""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Bools, Ints, starts_of
from ope_beam.checking.roles import Roles, role_in
from ope_beam.config.formats import FormatOptions
from ope_beam.errors import InputError, listing
from ope_beam.values import columns, nesting
from ope_beam.values.lists import places_in_lists
from ope_beam.values.names import column_named
from ope_beam.values.roles import OF_ACTIONS

_ENDS = frozenset({"done", "truncated"})
_OF_LAST_STEP = _ENDS | {"reward"}  # a single value of these belongs to the last step
_ONE_PER_STEP = OF_ACTIONS | _ENDS  # a list of these has no element for the state after the last action
_NEVER_SINGLE = OF_ACTIONS | {"v", "state"}


class RowForm(Protocol):
    """The settings that say what a row of the log is."""

    @property
    def episode_rows(self) -> bool: ...
    @property
    def columns(self) -> Mapping[str, str]: ...
    @property
    def time(self) -> str | None: ...


def lacks_steps(names: Sequence[str], form: RowForm, source: str) -> bool:
    """Whether `step` must be made from the places of the lists' elements."""
    if not form.episode_rows or form.columns.get("step") or form.time:
        return False
    return column_named("step", names, source) is None


class Unnested(NamedTuple):
    table: pa.Table
    empty_episodes: int
    may_be_pieces: bool  # ids came in lists and steps were counted, so an episode in two rows would start twice


class _StepOrigins(NamedTuple):
    """For each step of the output."""

    row: Ints  # of the input
    element: Ints  # its place among that row's steps
    is_last: Bools  # in its row


def unnest(table: pa.Table, roles: Roles, form: FormatOptions, first_step: int, source: str) -> Unnested:
    roles_by_column = _roles_by_column(table, roles)
    lists = _StepLists(table, roles_by_column, form.skip_first, source)
    step_counts = np.maximum(lists.actions_per_row - int(form.drop_last_step), 0)
    rows = np.repeat(np.arange(len(table)), step_counts)
    elements = places_in_lists(step_counts)
    origins = _StepOrigins(rows, elements, is_last=elements == step_counts[rows] - 1)

    unnested = {}
    for name, column_roles in roles_by_column.items():
        if name in lists.lengths:
            lists.require_length(name, is_one_per_step=bool(column_roles & _ONE_PER_STEP))
            # The final observation is dropped, but it is the one that says whether the episode ended.
            takes_final = form.drop_last_step and bool(column_roles & _ENDS)
            unnested[name] = lists.by_step(name, origins, takes_final)
        else:
            unnested[name] = _spread(table[name], name, column_roles, origins, source)

    id_column = roles.columns["episode_id"]
    ids_are_lists = id_column in lists.lengths
    counts_steps = "step" in roles.columns and roles.columns["step"] not in table.column_names
    steps = origins.element
    if ids_are_lists:
        ids = columns.read(unnested[id_column], columns.ids, id_column, source)
        episodes = _episodes_in_rows(ids, origins.row)
        changes_within_row = (episodes[1:] != episodes[:-1]) & ~origins.is_last[:-1]
        if changes_within_row.any():
            _require_lists_of_ends(roles_by_column, lists, source)
        if counts_steps:
            steps = _steps_within(episodes)
    if counts_steps:
        unnested["step"] = steps + first_step
    empty_episodes = int(np.count_nonzero(step_counts == 0))
    return Unnested(pa.table(unnested), empty_episodes, may_be_pieces=counts_steps and ids_are_lists)


def _roles_by_column(table: pa.Table, roles: Roles) -> dict[str, set[str]]:
    names = [name for name in table.column_names if name not in roles.unused or name in roles.columns.values()]
    return {name: {role_in(key) for key, column in roles.columns.items() if column == name} for name in names}


class _StepLists:
    """A table's list columns. An element that --skip-first names counts in no length."""

    def __init__(
        self, table: pa.Table, roles_by_column: Mapping[str, set[str]], skip_first: Sequence[str], source: str
    ) -> None:
        self.table = table
        self.source = source
        skipped = {column_named(name, table.column_names, source) for name in skip_first}
        names = [name for name in table.column_names if nesting.is_list(table[name].type)]
        if not skipped <= set(names):
            raise InputError(
                f"--skip-first must name list columns that are in use. In {source}, they are {listing(names)}."
            )
        self.lengths: dict[str, Ints] = {}  # by column: each row's number of elements
        self.starts: dict[str, Ints] = {}  # by column: the place of each row's first, among the elements of all rows
        for name in names:
            stored_lengths = nesting.lengths(table[name])
            skip = 1 if name in skipped else 0
            self.lengths[name] = np.maximum(stored_lengths - skip, 0)
            self.starts[name] = starts_of(stored_lengths) + skip

        of_actions = [name for name in names if roles_by_column[name] & OF_ACTIONS]
        if not of_actions:
            raise InputError(f"{source} has no list of rewards, probabilities or actions. Leave out --episode-rows.")
        # The shortest sets the number of steps, so that a message blames the list that has an element too many.
        self.shortest = min(of_actions, key=lambda name: self.lengths[name].sum())
        self.actions_per_row = self.lengths[self.shortest]

    def require_length(self, name: str, is_one_per_step: bool) -> None:
        extra = self.lengths[name] - self.actions_per_row
        is_wrong = extra != 0
        if not is_one_per_step:
            is_wrong &= extra != 1
        if not is_wrong.any():
            return
        row = is_wrong.argmax()
        remedy = "Each list needs one element per step."
        if extra[row] == 1:
            remedy = f"If its first element comes from the reset, give --skip-first {shlex.quote(name)}."
        raise InputError(
            f"{self.source} has an episode with {self.lengths[name][row]} elements in column {name!r} and "
            f"{self.actions_per_row[row]} in {self.shortest!r}. {remedy}"
        )

    def by_step(self, name: str, origins: _StepOrigins, takes_final: bool) -> columns.Column:
        """With `takes_final`, each row's last step gets the element after its own."""
        values = pc.list_flatten(self.table[name])
        if len(values) == len(origins.row):  # every element is a step
            return values
        indices = self.starts[name][origins.row] + origins.element
        if takes_final:
            indices += origins.is_last
        return columns.take(values, indices)


def _spread(column: columns.Column, name: str, roles: set[str], origins: _StepOrigins, source: str) -> pa.Array:
    """A single reward or `done` belongs to the last step. Other single values hold at every step."""
    if roles & _OF_LAST_STEP:
        values = columns.read(column, columns.numbers, name, source)
        return pa.array(np.where(origins.is_last, values[origins.row], 0))
    if roles & _NEVER_SINGLE:
        raise InputError(f"{source}: column {name!r} has one value per episode. Give a list, with a value per step.")
    return columns.take(column, origins.row)


def _episodes_in_rows(ids: pa.Array, rows: Ints) -> Ints:
    """A code for each pair of a row and an id."""
    encoded = ids.dictionary_encode()
    codes_per_row = len(encoded.dictionary) + 1  # one is for null
    return rows * codes_per_row + columns.codes(encoded)


def _steps_within(episodes: Ints) -> Ints:
    """How many earlier elements belong to the same episode. A row may interleave several."""
    _, lengths = np.unique(episodes, return_counts=True)
    steps = np.empty(len(episodes), np.intp)
    steps[np.argsort(episodes, kind="stable")] = places_in_lists(lengths)
    return steps


def _require_lists_of_ends(roles_by_column: Mapping[str, set[str]], lists: _StepLists, source: str) -> None:
    for name, roles in roles_by_column.items():
        if name not in lists.lengths and roles & _OF_LAST_STEP:
            raise InputError(
                f"{source} has a row with several episodes, but one value in column {name!r}. "
                "Give a list, with a value per step."
            )
