"""Each format end to end, against its library's own decoding time plus the Parquet run. The aim is 1.5 or less."""

import sys

from benchmarks import logs
from benchmarks.timing import evaluate_command, side_by_side

# The library, and how it decodes the file `path`.
DECODERS = {
    "orc": ("pyarrow.orc", "library.read_table(path)"),
    "arrow": ("pyarrow.feather", "library.read_table(path)"),
    "avro": ("fastavro", "for _ in library.reader(open(path, 'rb')): pass"),
    "csv": ("pyarrow.csv", "library.read_csv(path)"),
    "csv.gz": ("pyarrow.csv", "library.read_csv(path)"),
    "tsv": ("pyarrow.csv", "library.read_csv(path, parse_options=library.ParseOptions(delimiter='\\t'))"),
    "jsonl": ("pyarrow.json", "library.read_json(path)"),
    "jsonl.zst": ("pyarrow.json", "library.read_json(path)"),
}
HEADER = ("format", "against Parquet", "against Parquet plus decoding", "time", "peak memory")


def decoding(ending, paths):
    library, statement = DECODERS[ending]
    return [sys.executable, "-c", f"import sys, {library} as library\nfor path in sys.argv[1:]:\n {statement}", *paths]


def rows(repeats, steps):
    parquet = evaluate_command(logs.in_format(steps, "parquet"), "--segment", "segment")
    for ending in DECODERS:
        folder = logs.in_format(steps, ending)
        commands = {
            "parquet": parquet,
            "own": evaluate_command(folder, "--segment", "segment"),
            "decoding": decoding(ending, sorted(folder.iterdir())),
            "starting": decoding(ending, []),
        }
        costs = side_by_side(commands, repeats)
        allowed = costs["parquet"].seconds + max(0, costs["decoding"].seconds - costs["starting"].seconds)
        own = costs["own"]
        ratios = (f"{own.seconds / seconds:.2f}" for seconds in (costs["parquet"].seconds, allowed))
        yield ending, *ratios, f"{own.seconds:.1f} s", f"{own.gigabytes:.2f} GB"
