"""A runner may publish one run twice at the same time. Every interleaving of the two attempts is tried."""

import copy
import functools
import itertools
import json
import os
import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from ope_beam import InputError, load, storage
from ope_beam.runs import folder as run_folder
from ope_beam.runs.folder import RunFolder
from ope_beam.runs.swap import Swap
from tests.log_files import contents
from tests.runs.folders import assert_holds_only, publish

OUT = "store://bucket/out"
REJECT = f"invalid-{'a' * 32}.parquet"
OLD = {"estimates.parquet": b"old", "risk.parquet": b"old", f"rejects/invalid-{'b' * 32}.parquet": b"old"}
NEW = {"estimates.parquet": b"new", "fits.parquet": b"new"}


class Paused(BaseException):
    pass


class Progress(NamedTuple):
    answers: tuple  # to its requests so far
    known: tuple | None  # those that its further course depends on
    next_request: Callable | None
    ending: str | None


class Store:
    """An object store, on which an attempt gets the answers that it has had before, and is paused at its next request.

    As on S3, a move is a copy and then a deletion, and a request for several files handles one at a time.
    """

    def __init__(self, monkeypatch):
        for name in ("exists", "read", "write", "names_in", "copy_all", "move", "move_all", "delete_all"):
            monkeypatch.setattr(storage, name, getattr(self, name))
        calls = ("is_published", "_recover", "_replaceable", "_owned", "_clear_other_runs", "_stage", "discard")
        others = [(Swap, "finish"), (Swap, "_require_staged"), (storage, "delete_folder")]
        for owner, name in [*((RunFolder, name) for name in calls), *others]:
            monkeypatch.setattr(owner, name, self.forgetting(getattr(owner, name)))

    def forgetting(self, function):
        """Once a call has returned, what the attempt knows is its value, however it was reached."""

        def call(*arguments):
            start = len(self.known)
            value = function(*arguments)
            self.known[start:] = [(function.__name__, repr(sorted(value) if isinstance(value, set) else value))]
            return value

        return call

    def replay(self, attempt, answers):
        """The attempt's progress after these answers. It depends on nothing else."""
        self.known = []
        self.unread_answers = list(answers)
        self.paused = None
        try:
            attempt()
        except Paused:
            return Progress(answers, *self.paused, ending=None)
        except InputError:
            return Progress(answers, None, None, "failed")
        return Progress(answers, None, None, "returned")

    def answer(self, request, files):
        """Gives the files after a request, and the answer to it."""
        self.files = dict(files)
        return self.files, request()

    def request(self, act):
        if not self.unread_answers:
            self.paused = self.paused or (tuple(self.known), act)  # cleaning up after the pause asks again
            raise Paused
        self.known.append(self.unread_answers.pop(0))
        return self.known[-1]

    def exists(self, path):
        return self.request(lambda: path in self.files)

    def read(self, path):
        data = self.request(lambda: self.files.get(path))
        if data is None:
            raise InputError(f"There is no {path}.")
        return data

    def write(self, path, data):
        self.request(lambda: self.files.update({path: bytes(data)}))

    def names_in(self, folder):
        start = f"{folder}/"
        return self.request(lambda: tuple(sorted(path[len(start) :] for path in self.files if path.startswith(start))))

    def copy_all(self, source, destination, names):
        for name in names:
            self.write(f"{destination}/{name}", self.read(f"{source}/{name}"))

    def move(self, source, destination):
        self.write(destination, self.read(source))
        self.delete_all(os.path.dirname(source), [os.path.basename(source)])

    def move_all(self, source, destination, names):
        self.copy_all(source, destination, names)
        self.delete_all(source, names)

    def delete_all(self, folder, names):
        for name in names:
            self.request(lambda name=name: self.files.pop(f"{folder}/{name}", None) and None)


def visible(files):
    return {path.removeprefix(f"{OUT}/"): data for path, data in files.items() if not path.startswith(f"{OUT}/.")}


@pytest.mark.parametrize("overwrite", [False, True])
def test_every_interleaving_leaves_a_whole_result(monkeypatch, overwrite):
    store = Store(monkeypatch)
    monkeypatch.setattr(run_folder, "_contents", lambda result, run_id: NEW.items())

    @functools.cache
    def progress_of(name, answers):
        def attempt():
            monkeypatch.setattr(uuid, "uuid4", lambda: SimpleNamespace(hex=name))
            RunFolder(OUT, overwrite, "new").publish(SimpleNamespace(run={"format_version": 2}), [REJECT])

        return store.replay(attempt, answers)

    mine = {"notes.txt": b"mine"}
    before = dict(mine)
    if overwrite:
        record = json.dumps({"format_version": 1, "id": "old", "outputs": list(OLD)})
        before |= OLD | {"run.json": record.encode()}
    files = {f"{OUT}/{name}": data for name, data in before.items()}
    files[f"{RunFolder(OUT, id='new').staging}/rejects/{REJECT}"] = b"new"
    whole = mine | NEW | {f"rejects/{REJECT}": b"new"}

    # Interleavings that lead to the same files and the same knowledge go on alike, so each state is searched once.
    waiting = [(files, (progress_of("a", ()), progress_of("b", ())))]
    seen, endings = set(), set()
    while waiting:
        files, both = waiting.pop()
        ended = tuple(progress.ending for progress in both)
        shown = visible(files)
        record = shown.pop("run.json", None)
        assert record is None or shown == whole or visible(files) == before
        # An attempt may be killed at any time. An overwrite then leaves a result, or one that the next run completes.
        if overwrite and record is None:
            staged = [path.removesuffix("plan.json") for path in files if path.endswith("/plan.json")]
            assert any(f"{folder}run.json" in files for folder in staged)
        if all(ended) or ("returned" in ended and not overwrite):
            assert record
            assert shown == whole
        if all(ended):
            assert len(files) == len(whole) + 1
            endings.add(ended)
        for index, name in enumerate("ab"):
            if ended[index]:
                continue
            after, answer = store.answer(both[index].next_request, files)
            progress = progress_of(name, (*both[index].answers, answer))
            pair = (progress, both[1]) if index == 0 else (both[0], progress)
            state = frozenset(after.items()), *((each.known, each.ending) for each in pair)
            if state not in seen:
                seen.add(state)
                waiting.append((after, pair))
    assert endings == {("returned", "returned")}
    assert len(seen) > 1000


@pytest.mark.parametrize("overwrite", [False, True])
def test_on_a_disk_a_second_attempt_may_run_between_any_two_steps(monkeypatch, tmp_path, results, overwrite):
    monkeypatch.setattr("ope_beam.report.html.render", lambda tables, run: "report")
    monkeypatch.setattr(os, "fsync", lambda file: None)
    old, new = results
    for moment in itertools.count():
        out, steps = tmp_path / str(moment), itertools.count()
        if overwrite:
            publish(out, old)
        folder = RunFolder(out, overwrite)
        rejects = [folder.stage_rejects(new.rejects)]

        def interrupted(change, folder=folder, rejects=rejects, steps=steps, moment=moment):
            def call(*arguments):
                if next(steps) == moment:
                    copy.copy(folder).publish(new, rejects)
                return change(*arguments)

            return call

        with monkeypatch.context() as patch:
            for name in ("read", "write", "move", "delete_all", "delete_folder", "existing"):
                patch.setattr(storage, name, interrupted(getattr(storage, name)))
            folder.publish(new, rejects)
        assert_holds_only(out, new)
        assert set(contents(out)) == {"run.json", *load(out).run["outputs"]}
        if next(steps) <= moment:
            break
    assert moment > len(new.tables)
