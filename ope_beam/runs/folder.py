"""Writes a `Result` into a run folder, which holds a whole result exactly when it holds `run.json`.

    FOLDER/run.json, *.parquet, sums/, rejects/, report.html    the published result
    FOLDER/.ope-beam-staging/RUN_ID/rejects/                    rows of invalid episodes, written while the job runs
    FOLDER/.ope-beam-staging/RUN_ID/driver/                     empty; shows workers that they share the driver's disk
    FOLDER/.ope-beam-staging/RUN_ID/ATTEMPT/                    one attempt's whole result, before it is moved in

An *attempt* is one try at publishing. A runner may make several for one run, even at the same time.
"""

import json
import os
import uuid
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.runs import ownership, stored_sums
from ope_beam.runs.monitoring import MONITORING, monitoring_json
from ope_beam.runs.ownership import FAILED_REJECTS, REJECTS, REPORT, STAGING, Owner, owner_of
from ope_beam.runs.record import RUN
from ope_beam.runs.result import Result
from ope_beam.runs.swap import Plan, Swap, restore_set_aside
from ope_beam.runs.turns import turn_to_publish


class RunFolder:
    """Writes one run. Everything is staged first, so a failure leaves an earlier result as it was.

    The copies of one `RunFolder` that a runner makes share its `id`, and may publish at the same time.
    """

    def __init__(self, path: str | os.PathLike[str], overwrite: bool = False, id: str | None = None) -> None:
        path = os.fspath(path)
        if not path.strip():
            raise InputError("--output is empty. Give a folder; the current one is '.'.")
        self.path = storage.absolute(path)
        self.overwrite = overwrite
        self.id = id or uuid.uuid4().hex
        self.staging = storage.join(self.path, STAGING, self.id)
        self.marker = storage.join(self.staging, "driver")

    def below(self, name: str) -> RunFolder:
        """A run folder inside this one, as each window of a stream gets."""
        return RunFolder(storage.join(self.path, name), self.overwrite, f"{self.id}-{name}")

    def require_writable(self) -> None:
        """Refuses now whatever `publish` would refuse. First it completes an overwrite that was cut short."""
        self._replaceable()

    def probe_permissions(self) -> None:
        """Writes, moves and deletes an empty object, so that a job without these permissions fails at its start."""
        if storage.is_remote(self.path):
            name = f"probe-{uuid.uuid4().hex}"
            storage.write_whole(storage.join(self.staging, name), b"")
            storage.delete_all(self.staging, [name])

    def is_published(self) -> bool:
        """Whether the folder holds this very run, as it does when a runner repeats the last step."""
        owner = owner_of(self.path)
        return owner is not None and owner.id == self.id

    def results(self) -> set[str]:
        """The canonical paths of what earlier runs wrote here, which is no part of a log around it."""
        names = self._owned(owner_of(self.path))
        return {storage.canonical(storage.join(self.path, name)) for name in names}

    def stage_rejects(self, rejects: pa.Table) -> str:
        """Gives the staged file's name. Each call makes a new one, and only those that reach `publish` are kept."""
        name = ownership.new_reject_name()
        storage.write(storage.join(self.staging, REJECTS, name), as_parquet(rejects))
        return name

    def keep_rejects(self, names: Sequence[str]) -> str:
        """Keeps the staged rejects of a run that will not be published. Gives the folder that holds them."""
        self.require_writable()
        # They must not mix with the rejects of an earlier result, which stays.
        subfolder = FAILED_REJECTS if owner_of(self.path) else REJECTS
        stale = set(ownership.rejects_in(self.path, subfolder)) - {f"{subfolder}/{name}" for name in names}
        storage.delete_all(self.path, sorted(stale))
        staged = storage.join(self.staging, REJECTS)
        kept = storage.join(self.path, subfolder)
        storage.move_all(staged, kept, storage.existing(staged, names))
        self._discard_rejects()  # the marker stays, since a runner may start the failed job again
        return kept

    def publish(self, result: Result, rejects: Sequence[str] = ()) -> None:
        """Puts the result in place under this folder's `id`. `rejects` are names that `stage_rejects` gave."""
        with turn_to_publish(self.path, self.id):
            self._publish(result, rejects)

    def _publish(self, result: Result, rejects: Sequence[str]) -> None:
        if self.is_published():
            return
        staged = storage.join(self.staging, uuid.uuid4().hex)
        try:
            swap = self._stage(result, rejects, staged)
        except BaseException as error:
            storage.delete_folder(staged)
            # What looks like a clash, or like a lost file, may be another attempt that has just finished.
            was_overtaken = isinstance(error, InputError | OSError) and self.is_published()
            if not was_overtaken:
                raise
        else:
            _finish(swap)
            storage.delete_folder(staged)
        self.discard()

    def discard(self) -> None:
        """Drops the staged rejects. What an attempt has staged is left to it, as it may be the only whole result."""
        storage.delete_if_empty(self.marker)
        self._discard_rejects()

    def _discard_rejects(self) -> None:
        storage.delete_folder(storage.join(self.staging, REJECTS))
        storage.delete_if_empty(self.staging)
        storage.delete_if_empty(storage.join(self.path, STAGING))

    def _stage(self, result: Result, rejects: Sequence[str], staged: str) -> Swap:
        """Writes the whole result into `staged`, and plans its move. A reader of the folder sees no change yet."""
        names = [f"{REJECTS}/{name}" for name in rejects]
        owned = self._replaceable()
        storage.copy_all(self.staging, staged, names)
        for name, data in _contents(result, self.id):
            storage.write(storage.join(staged, name), data)
            names.append(name)
        run = result.run | {"id": self.id, "outputs": sorted(names)}
        storage.write(storage.join(staged, RUN), json.dumps(run, indent=1).encode())
        plan = Plan(self.id, writes=names, removes=sorted(owned - {RUN, *names}), replaces_result=RUN in owned)
        swap = Swap(self.path, staged, plan)
        swap.record()
        self._clear_other_runs()
        return swap

    def _replaceable(self) -> set[str]:
        """The files that this run may remove or replace. Refuses a folder in which it would need more."""
        ownership.require_usable(self.path)
        if not storage.existing(self.path, [RUN]):
            self._recover()
        # In this order, a file that another attempt has placed is always found in its plan or its `run.json`.
        taken = storage.existing(self.path, [RUN, *ownership.RESERVED])
        owner = owner_of(self.path)
        owned = self._owned(owner)
        ownership.require_no_clash(self.path, taken, owned)
        if owner and owner.id != self.id and not self.overwrite:
            raise InputError(f"{self.path} already holds a result. Give another --output, or --overwrite.")
        return owned

    def _owned(self, owner: Owner | None) -> set[str]:
        """The files that runs have written here: the result of `owner`, or else what unfinished swaps have placed."""
        owned: set[str] = set()
        if owner:
            owned.update([RUN, *owner.outputs])
            owned.update(name for name in ownership.ATTACHMENTS if ownership.is_attached(self.path, name, owner.id))
        else:
            for swap in Swap.all_in(self.path):
                owned.update(swap.plan.writes, swap.plan.removes)
                if swap.plan.replaces_result:
                    owned.add(RUN)
        owned.update(ownership.rejects_in(self.path, REJECTS))
        owned.update(ownership.rejects_in(self.path, FAILED_REJECTS))
        return owned

    def _recover(self) -> None:
        """A folder that held a result must hold one again, whatever becomes of this run."""
        for swap in Swap.all_in(self.path):
            if swap.plan.replaces_result and swap.plan.run_id != self.id:
                swap.finish()
                return
        restore_set_aside(self.path)

    def _clear_other_runs(self) -> None:
        """Removes what killed runs left staged."""
        for swap in Swap.all_in(self.path):
            if swap.plan.run_id != self.id:
                swap.cancel()
        staging = storage.join(self.path, STAGING)
        run_ids = {name.partition("/")[0] for name in storage.names_in(staging)}
        for run_id in run_ids - {self.id}:
            storage.delete_folder(storage.join(staging, run_id))


def _finish(swap: Swap) -> None:
    """Neither a passing fault nor Ctrl-C may leave the folder between two results."""
    try:
        swap.finish()
    except InputError, OSError:
        swap.finish()
    except KeyboardInterrupt:
        swap.finish()
        raise


def save(result: Result, path: str | os.PathLike[str], overwrite: bool) -> None:
    """Writes a result that is in memory. It keeps its id, by which `merge` knows every copy for the same run."""
    folder = RunFolder(path, overwrite, result.run["id"])
    if folder.is_published():
        # Writing the same id again would pass for a runner's retry, and do nothing. So another id goes in between.
        _write(result, RunFolder(path, overwrite))
    _write(result, folder)


def _write(result: Result, folder: RunFolder) -> None:
    folder.require_writable()
    try:
        rejects = [] if result.rejects is None else [folder.stage_rejects(result.rejects)]
        folder.publish(result, rejects)
    finally:
        folder.discard()


def as_parquet(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    texts = [field.name for field in table.schema if field.type == pa.string()]  # numbers seldom repeat
    pq.write_table(table, sink, use_dictionary=texts)
    return sink.getvalue()


def _contents(result: Result, run_id: str) -> Iterator[tuple[str, bytes | pa.Buffer]]:
    """The name and content of each file, except the rejects and `run.json`."""
    from ope_beam.report.html import render  # Plotly and Jinja take long to import

    for name, table in result.tables.items():
        yield f"{name}.parquet", as_parquet(table)
    yield from stored_sums.encode(result.sums).items()
    yield MONITORING, monitoring_json(result, run_id)
    yield REPORT, render(result.tables, result.run).encode()
