"""Counts the logged actions against the logger's probabilities. `estimation/sums/audit.py` has the notation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats, Ints, Labels, max_by, stable_order
from ope_beam.checking.steps import AUDITED_ACTION, AUDITED_BAND, CLASS_PROBS
from ope_beam.compiled import kernel
from ope_beam.config.log import LogOptions
from ope_beam.config.models import BEHAVIOR
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.estimation.sums import audit
from ope_beam.estimation.sums.audit import AuditSums, MostLogged
from ope_beam.estimation.sums.blocks import Block, Key, Topic
from ope_beam.policies.candidates import fingerprints_of
from ope_beam.policies.classes import BANDS, HASHED_GROUPS, classified, hashed_groups
from ope_beam.policies.distributions import Distribution, as_sparse, slices, sparse
from ope_beam.policies.policy import Policy
from ope_beam.values import columns, hashing

_MOST_SINGLE_ACTIONS = 128  # a logger with more has its actions in hashed groups
_HASHED_NAMES = [f"{audit.GROUP}{group}" for group in range(HASHED_GROUPS)]
_BAND_NAMES = [f"{audit.BAND}{band}" for band in range(len(BANDS))]


class _AuditedSteps(NamedTuple):
    """Some of a batch's steps."""

    rows: Ints
    probs: Floats  # (contexts, classes)
    contexts: Ints  # by step
    bands: Ints  # by step: that of the logged action


class _Classes(NamedTuple):
    group_names: list[str]
    groups: Ints  # by step: that of the logged action
    actions: Labels | None  # by step, where groups are hashed
    parts: Iterator[_AuditedSteps]


def sum_audit(batch: EpisodeBatch, logger: Policy, log: LogOptions) -> dict[Key, Block[AuditSums]]:
    layout = batch.layout
    assert layout
    classes = _of_lists(batch) if CLASS_PROBS in batch else _of_distribution(batch, logger)
    names = [*classes.group_names, *_BAND_NAMES]
    weights = np.ones(layout.rows) if batch.step_sample_weights is None else batch.step_sample_weights
    cluster_groups = audit.CLUSTER_GROUPS if "cluster" in batch or not log.bandit else 0
    clusters = np.zeros(layout.rows, np.int64)
    if cluster_groups:
        clusters = layout.by_episode(batch.buckets(hashing.GROUP, cluster_groups))

    segments: dict[str | None, Labels] = {None: Labels(np.zeros(layout.episodes, np.intp), [None])}
    segments |= {name: columns.used_labels(batch.first(f"segment:{name}")) for name in log.segments}
    blocks = {}
    audited = []
    for column, labels in segments.items():
        size = len(labels.values)
        sums = AuditSums.zeros(names if size <= audit.MAX_AUDITED_VALUES else [], size, cluster_groups)
        blocks[Key(Topic.AUDIT, column)] = Block(column, labels.values, sums)
        if sums.classes:
            cells = layout.by_episode(labels.codes)
            sums.heaviest = max_by(cells, weights, size, 0.0)
            if classes.actions is not None:
                sums.most_logged = MostLogged.of(cells * MostLogged.STRIDE + classes.groups, classes.actions, weights)
            audited.append((sums.counts, cells))

    for part in classes.parts:
        rows = part.rows
        taken = np.column_stack([classes.groups[rows], len(classes.group_names) + part.bands.astype(np.int64)])
        for counts, cells in audited:
            totals = counts.logged, counts.expected, counts.squares, counts.variance
            _add(
                part.probs, part.contexts, taken, weights[rows], cells[rows], clusters[rows], totals, counts.by_cluster
            )
    return blocks


def _of_lists(batch: EpisodeBatch) -> _Classes:
    """The checks have left each step's probabilities of the classes."""
    actions = batch.ordered(AUDITED_ACTION).dictionary_encode()
    groups = hashed_groups(fingerprints_of(actions))
    bands = batch[AUDITED_BAND]
    stored = batch.ordered(CLASS_PROBS)
    probs = stored.flatten().to_numpy().reshape(len(stored), -1)

    def parts() -> Iterator[_AuditedSteps]:
        for part in slices(*probs.shape):
            rows = np.arange(len(probs))[part]
            yield _AuditedSteps(rows, probs[part].astype(float), np.arange(len(rows)), bands[part])

    return _Classes(_HASHED_NAMES, groups, columns.used_labels(actions), parts())


def _of_distribution(batch: EpisodeBatch, logger: Policy) -> _Classes:
    distribution = logger.unpacked(batch.ordered(f"choice:{BEHAVIOR}"))
    taken = batch[f"action:{BEHAVIOR}"]
    actions = distribution.actions
    if len(actions) <= _MOST_SINGLE_ACTIONS:
        names = [f"{audit.ACTION}{action}" for action in actions.to_pylist()]
        group_of_action = np.arange(len(actions))
        logged = None
    else:
        names = _HASHED_NAMES
        group_of_action = hashed_groups(fingerprints_of(actions.dictionary_encode()))
        logged = columns.used_labels(pa.DictionaryArray.from_arrays(taken, actions))
    parts = _by_context(distribution, taken, group_of_action, len(names))
    return _Classes(group_names=names, groups=group_of_action[taken], actions=logged, parts=parts)


def _by_context(
    distribution: Distribution, taken: Ints, group_of_action: Ints, group_count: int
) -> Iterator[_AuditedSteps]:
    """The steps of a few contexts at a time, so that each context is worked out once."""
    encoded = pa.array(distribution.contexts).dictionary_encode()
    contexts = encoded.dictionary.to_numpy()
    context_of_row = encoded.indices.to_numpy().astype(np.int64)
    order = stable_order(context_of_row, len(contexts))
    sorted_contexts = context_of_row[order]
    for part in slices(len(contexts), max(distribution.width, group_count)):
        first, last = np.searchsorted(sorted_contexts, [part.start, part.stop])
        rows = order[first:last]
        places = sorted_contexts[first:last] - part.start
        probs = as_sparse(distribution.probs[contexts[part]])
        classes = classified(probs.indptr, probs.data, group_of_action[probs.indices], group_count)
        bands = sparse((classes.bands, probs.indices, probs.indptr), shape=probs.shape)
        yield _AuditedSteps(rows, classes.probs, places, bands[places, taken[rows]])


@kernel
def _add(
    probs: Floats,
    contexts: Ints,
    taken: Ints,
    weights: Floats,
    cells: Ints,
    clusters: Ints,
    totals: tuple[Floats, Floats, Floats, Floats],
    by_cluster: Floats,
) -> None:
    """`taken` has the two classes of each step's logged action. `totals` are the first fields of `ClassCounts`."""
    logged, expected, squares, variance = totals
    for step in range(len(contexts)):
        s = weights[step]
        cell = cells[step]
        for place in range(probs.shape[1]):
            p = probs[contexts[step], place]
            y = 1.0 if place == taken[step, 0] or place == taken[step, 1] else 0.0
            logged[cell, place] += s * y
            expected[cell, place] += s * p
            squares[cell, place] += (s * (y - p)) ** 2
            variance[cell, place] += s * s * p * (1 - p)
            if by_cluster.shape[2]:
                by_cluster[cell, place, clusters[step]] += s * (y - p)
