"""The transforms in a pipeline of your own: one more step before the evaluation, and your own output after it.

Usage: python evaluate_logs.py LOG --output FILE_PREFIX [--config FILE.yaml] [any Beam option]
"""

import argparse
import json

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

import ope_beam


def reward_from_cents(steps: pa.Table) -> pa.Table:
    """Elements are Arrow batches. Whatever you do here, keep all the rows of an episode or none."""
    index = steps.column_names.index("reward")
    return steps.set_column(index, "reward", pc.divide(steps["reward"], 100.0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("log")
    parser.add_argument("--output", required=True)
    parser.add_argument("--config")
    arguments, flags = parser.parse_known_args()

    # Unless the flags name another runner, use the local one that downloads nothing.
    with beam.Pipeline(argv=["--runner=FnApiRunner", "--no_save_main_session", *flags]) as pipeline:
        config = ope_beam.Config.from_file(arguments.config) if arguments.config else ope_beam.Config()
        steps = pipeline | ope_beam.ReadLog(arguments.log, config) | beam.Map(reward_from_cents)
        outputs = steps | ope_beam.EvaluatePolicies(config)
        headlines = outputs.estimates | beam.Filter(lambda row: row.headline)
        headlines | beam.Map(lambda row: json.dumps(row._asdict())) | beam.io.WriteToText(arguments.output, ".jsonl")


if __name__ == "__main__":
    main()
