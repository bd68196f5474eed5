"""The estimators written slowly and directly from their definitions. Only the jackknife's groups are the library's."""

import math
import statistics
from collections import defaultdict

import numpy as np
import pyarrow as pa

from ope_beam.values import hashing


def episodes_of(table, policy="target_prob", metric="reward", horizon=None):
    """Each episode as a list of steps, in order."""
    found = defaultdict(list)
    for row in table.to_pylist():
        found[row["episode_id"]].append(row | {"rho": row[policy] / row["behavior_prob"], "r": row[metric]})
    return [sorted(steps, key=lambda row: row["step"])[:horizon] for steps in found.values()]


def weight(episode, t):
    return math.prod(row["rho"] for row in episode[: t + 1])


def at(episode, t, name):
    return episode[t][name] if t < len(episode) else 0.0


def returns(episode, g):
    return sum(g**t * row["r"] for t, row in enumerate(episode))


def score(name, e, g, clip=None):
    """One episode's score, for the estimators that are plain means."""
    steps = range(len(e))
    if name == "logged":
        return returns(e, g)
    if name == "is":
        return weight(e, len(e)) * returns(e, g)
    if name == "pdis":
        return sum(g**t * weight(e, t) * e[t]["r"] for t in steps)
    if name == "clipped_pdis":
        return sum(g**t * min(weight(e, t), clip) * e[t]["r"] for t in steps)
    if name == "dm":
        return e[0]["v"]
    if name == "dr":
        return sum(g**t * (weight(e, t) * (e[t]["r"] - e[t]["q"]) + weight(e, t - 1) * e[t]["v"]) for t in steps)
    if name == "mis":
        return sum(e[t]["u"] * e[t]["r"] for t in steps)
    if name == "marginal_dr":
        return e[0]["v"] + sum(e[t]["u"] * (e[t]["r"] + g * at(e, t + 1, "v") - e[t]["q"]) for t in steps)
    raise KeyError(name)


def value(name, episodes, g, clip=None):
    if name == "snis":
        return sum(score("is", e, g) for e in episodes) / sum(weight(e, len(e)) for e in episodes)
    if name not in ("snpdis", "sndr"):
        return statistics.fmean(score(name, e, g, clip) for e in episodes)
    total = 0.0
    for t in range(max(map(len, episodes))):
        now, before = ([weight(e, step) for e in episodes] for step in (t, t - 1))
        now, before = ([w / total_weight for w in ws] for ws in (now, before) for total_weight in [sum(ws)])
        for e, w, w_before in zip(episodes, now, before):
            model = w_before * at(e, t, "v") - w * at(e, t, "q") if name == "sndr" else 0
            total += g**t * (w * at(e, t, "r") + model)
    return total


def influences(name, episodes, g, clip=None):
    """Each episode's first-order effect on the estimate, times n."""
    estimate = value(name, episodes, g, clip)
    if name != "snis":
        return [score(name, e, g, clip) - estimate for e in episodes]
    mean_weight = statistics.fmean(weight(e, len(e)) for e in episodes)
    return [weight(e, len(e)) * (returns(e, g) - estimate) / mean_weight for e in episodes]


def error(influence):
    return statistics.stdev(influence) / math.sqrt(len(influence))


def jackknife(statistic, episodes, groups):
    left_out = [statistic([e for e, own in zip(episodes, groups) if own != group]) for group in set(groups)]
    return math.sqrt((len(left_out) - 1) * statistics.pvariance(left_out))


def groups_of(episodes, column):
    ids = pa.array([e[0][column] for e in episodes])
    hashes = hashing.fingerprints(ids)
    hashes = hashing.mixed(hashes) >> np.uint64(32) if column == "user" else hashes
    return hashing.buckets(hashes, hashing.GROUP, 128).tolist()
