"""Makes the speed tables of docs/performance.md: whole processes, side by side, with every check on.

Usage: python -m benchmarks.speed [targets | product-logs | shapes | features | formats] [--repeats N] [--millions M]
"""

import argparse
import sys
from pathlib import Path

from benchmarks import features, formats, logs
from benchmarks.timing import DATA, OPE_BEAM, evaluate_command, print_table, side_by_side

FLAGS = ["--discount", 0.99, "--segment", "segment"]
BANDIT = ["--bandit", "--segment", "segment", "--column", "episode_id=", "--column", "step="]
DECODE = """
import sys, glob, pyarrow.parquet as pq
from concurrent.futures import ThreadPoolExecutor
def rows(path): return len(pq.ParquetFile(path, read_dictionary=["segment"]).read(use_threads=False))
with ThreadPoolExecutor(2) as pool: print(sum(pool.map(rows, glob.glob(sys.argv[1] + "/*.parquet"))))"""
FIT = ["--policy", "p={}", "--column", "target_prob=", "--column", "q=", "--column", "v="]


def _python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def _row(work, ours, theirs, against):
    memory = f"{ours.gigabytes:.2f} GB against {theirs.gigabytes:.2f} GB"
    return (
        work,
        against,
        f"{ours.seconds / theirs.seconds:.2f}",
        f"{ours.seconds:.1f} s against {theirs.seconds:.1f} s",
        memory,
    )


def targets(repeats, millions):
    def pair(work, ours, against, theirs):
        return _row(work, *side_by_side({"ours": ours, "theirs": theirs}, repeats).values(), against)

    baseline = [sys.executable, Path(__file__).with_name("clickhouse_baseline.py")]
    for size, ids in ((millions, "integer"), (millions, "string"), (millions // 10, "integer")):
        log = logs.standard(size, ids == "string")
        yield pair(f"{size}M steps, {ids} ids", evaluate_command(log, *FLAGS), "ClickHouse", [*baseline, log])
    large, small = (evaluate_command(logs.standard(size), *FLAGS) for size in (millions, millions // 10))
    yield pair(f"{millions}M steps", large, f"{millions // 10}M steps", small)

    log = logs.standard(millions)
    duckdb = [sys.executable, Path(__file__).with_name("duckdb_bandit.py"), log]
    commands = {"ours": evaluate_command(log, *BANDIT), "only decoding": _python(DECODE, log), "DuckDB": duckdb}
    costs = side_by_side(commands, repeats)
    yield from (_row(f"`--bandit`, {millions}M rows", costs["ours"], costs[name], name) for name in list(costs)[1:])

    steps = millions * 200_000
    one, ten = (evaluate_command(logs.shaped(steps, policies=count), *FLAGS) for count in (1, 10))
    yield pair(f"10 policies, {millions // 5}M steps", ten, "1 policy", one)
    fit = evaluate_command(logs.shaped(steps, policies=1), *FLAGS, *(f.format(logs.policy_file()) for f in FIT))
    yield pair(
        f"`--fit q --fit ratio`, {millions // 5}M steps", [*fit, "--fit", "q", "--fit", "ratio"], "the plain run", one
    )
    demo = [*OPE_BEAM, "demo", "--output", DATA / "demo", "--overwrite"]
    yield pair("the demo", demo, "importing Beam", _python("import apache_beam"))
    yield pair("`--help`", [*OPE_BEAM, "--help"], "starting Python", _python("pass"))


def product_logs(repeats, millions):
    """Each against the same run without it."""
    log = logs.shaped(millions * 200_000)
    extras = {
        "sample weights": ["--column", "sample_weight=inverse_chance"],
        "a ratio": ["--reward", "reward", "--ratio", "aov=reward/orders"],
    }
    for kind, flags in {"episodes": FLAGS, "`--bandit`": BANDIT}.items():
        commands = {name: evaluate_command(log, *flags, *extra) for name, extra in {"": [], **extras}.items()}
        costs = side_by_side(commands, repeats)
        for name in extras:
            yield _row(f"{name}, {kind}, {millions // 5}M steps", costs[name], costs[""], "the plain run")


SHAPES = {
    "episodes of 1 step": {"length": 1},
    "episodes of 2,000 steps": {"length": 2000},
    "heavy-tailed lengths": {"odd": "heavy tail"},
    "few distinct values": {"odd": "few values"},
    "text ids of varying length": {"odd": "text ids"},
    "rows sorted by episode": {"order": "episode"},
    "rows in order of time": {"order": "time"},
    "1 file": {"files": 1},
    "10,000 files": {"files": 10_000},
    "1 segment": {"segments": 1},
    "100,000 segments": {"segments": 100_000},
    "one segment with 90% of rows": {"skew": 0.9},
    "50 policies": {"policies": 50},
}


def shapes(repeats, millions):
    steps = millions * 100_000
    commands = {
        name: evaluate_command(logs.shaped(steps, **shape), *FLAGS) for name, shape in {"": {}, **SHAPES}.items()
    }
    costs = side_by_side(commands, repeats)
    for name in SHAPES:
        yield _row(name, costs[name], costs[""], f"{millions // 10}M steps of the usual shape")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["targets", "product-logs", "shapes", "features", "formats"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--millions", type=int, default=100, help="the steps in the largest log")
    arguments = parser.parse_args()
    for name, part in (("targets", targets), ("product-logs", product_logs), ("shapes", shapes)):
        if name in arguments.parts:
            print_table(
                ("work", "against", "time ratio", "time", "peak memory"), part(arguments.repeats, arguments.millions)
            )
    if "features" in arguments.parts:
        print_table(features.HEADER, features.rows(arguments.repeats, arguments.millions * 40_000))
    if "formats" in arguments.parts:
        print_table(formats.HEADER, formats.rows(arguments.repeats, arguments.millions * 40_000))


if __name__ == "__main__":
    main()
