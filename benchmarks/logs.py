"""Logs of many shapes for the speed benchmarks, made once and kept."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv, feather, orc

from benchmarks.timing import DATA
from ope_beam.simulation import policy_table

STATES, ACTIONS = 500, 10
NUMBERS = ("reward", "behavior_prob", "target_prob", "q", "v")
POLICY = np.random.default_rng(0).dirichlet(np.full(ACTIONS, 60.0), STATES)


def policy(batch):
    return POLICY[batch["state"].to_numpy()]


policy.columns = ["state"]


def _kept(name, write):
    folder = DATA / name
    if not folder.exists():
        partial = DATA / f"{name}.partial"
        partial.mkdir(parents=True, exist_ok=True)
        write(partial)
        partial.rename(folder)
    return folder


def standard(millions, string_ids=False):
    """The log that the ClickHouse and DuckDB baselines are written for."""
    script = [sys.executable, Path(__file__).with_name("make_log.py")]
    flags = [str(millions), *["--string-ids"] * string_ids]
    return _kept("".join(["standard-", *flags]), lambda folder: subprocess.run([*script, folder, *flags], check=True))


def policy_file(uniform=False):
    table = policy_table(np.full(POLICY.shape, 1 / ACTIONS) if uniform else POLICY)
    return (
        _kept(f"policy-{uniform}", lambda folder: pq.write_table(table, folder / "policy.parquet")) / "policy.parquet"
    )


def table(steps, length=20, segments=20, policies=1, skew=0.0, order="random", odd="", seed=0):
    """`length` is the mean episode's, and `skew` the share of episodes that are moved to one segment.

    `order` is "random", "episode" or "time". `odd` is "heavy tail", "few values", "text ids" or empty.
    """
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 2 * length, max(1, steps // length))
    if odd == "heavy tail":
        lengths = np.minimum(3 * rng.pareto(1.1, steps // 8) + 1, 50_000).astype(int)
        lengths = lengths[np.cumsum(lengths) <= steps]
    episode = np.repeat(np.arange(len(lengths)), lengths)
    step = np.arange(len(episode)) - (np.cumsum(lengths) - lengths)[episode]
    if order == "random":
        order = rng.permutation(len(episode))
    else:  # by time, about a thousand episodes are under way at once
        order = np.argsort(episode + step * (50 if order == "time" else 0), kind="stable")
    episode, rows = episode[order], len(order)
    segment = rng.integers(0, segments, len(lengths)) * (rng.random(len(lengths)) >= skew)
    state, action = rng.integers(0, STATES, rows, np.int32), rng.integers(0, ACTIONS, rows, np.int32)
    columns = {
        "episode_id": episode + (seed << 32),
        "step": step[order].astype(np.int32),
        "reward": rng.normal(1, 1, rows),
        "behavior_prob": np.full(rows, 1 / ACTIONS),
        "target_prob": POLICY[state, action],
        "q": rng.normal(5, 1, rows),
        "v": rng.normal(5, 1, rows),
        "segment": pa.array([f"s{index}" for index in range(segments)]).take(segment[episode]),
        "state": state,
        "action": action,
        "user": episode // 5,
        "x": rng.normal(size=rows),
        "inverse_chance": 1.0 + 19 * (episode % 3 == 0),
        "orders": rng.poisson(0.3, rows).astype(float),
        "vector": pa.FixedSizeListArray.from_arrays(rng.normal(size=2 * rows).astype(np.float32), 2),
    }
    columns["seen_at"] = ((episode * 100 + step[order]) * 60).astype("datetime64[s]")
    columns["was_cut"] = (step[order] == lengths[episode] - 1) & (episode % 4 == 0)
    if odd == "few values":
        columns |= {name: rng.choice([0.05, 0.1, 0.2], rows) for name in NUMBERS}
    if odd == "text ids":
        columns["episode_id"] = pa.array(np.char.add("user-", columns["episode_id"].astype(str)))
    return pa.table(columns | {f"target_prob_{i}": rng.uniform(0.08, 0.12, rows) for i in range(1, policies)})


def shaped(steps, files=8, **shape):
    """A folder of `table`s. Past 10M steps it is made in blocks."""
    blocks = -(-steps // 10_000_000)

    def write(folder):
        for block in range(blocks):
            rows = table(steps // blocks, seed=block, **shape)
            size = -(-len(rows) // files)
            for index in range(files):
                _write(rows.slice(index * size, size), folder / f"{block}-{index}.parquet", "parquet")

    return _kept("-".join(map(str, ["shaped", steps, files, *(f"{k}{v}" for k, v in sorted(shape.items()))])), write)


def _write(table, path, ending):
    if ending == "parquet":
        pq.write_table(table, path, row_group_size=1 << 19)
    elif ending == "orc":
        orc.write_table(table, path)
    elif ending == "arrow":
        feather.write_feather(table, path)
    elif ending == "avro":  # Polars writes a block per chunk
        pl.concat(list(pl.from_arrow(table).iter_slices(1000)), rechunk=False).write_avro(path, name="step")
    elif ending.startswith("jsonl"):
        pl.from_arrow(table).write_ndjson(path, compression="zstd" if "." in ending else "uncompressed")
    elif ending == "csv.gz":
        pl.from_arrow(table).write_csv(path, compression="gzip", compression_level=1)
    else:
        csv.write_csv(table, path, csv.WriteOptions(delimiter="\t" if ending == "tsv" else ","))


def _in_files(name, make, ending="parquet", files=4):
    def write(folder):
        for index in range(files):
            _write(make(index, files), folder / f"{index}.{ending}", ending)

    return _kept(f"{name}-{ending}", write)


def _standard_columns(steps, seed):
    """Rounded, as numbers in text files usually are."""
    rows = pl.from_arrow(table(steps, seed=seed)).select("episode_id", "step", *NUMBERS, "segment")
    return rows.with_columns(pl.col(pl.Float64).round(6))


def in_format(steps, ending):
    return _in_files(f"formats-{steps}", lambda i, n: _standard_columns(steps // n, i).to_arrow(), ending)


def episode_rows(steps):
    def make(index, files):
        rows = _standard_columns(steps // files, index).sort("step")
        return rows.group_by("episode_id", "segment").all().to_arrow()

    return _in_files(f"episode-rows-{steps}", make)


def outcomes(steps):
    """For a tenth of the steps of `shaped(steps)`."""
    return _in_files(
        f"outcomes-{steps}", lambda *_: table(steps).select(["episode_id", "step", "reward"])[: steps // 10], files=1
    )
