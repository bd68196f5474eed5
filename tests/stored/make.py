"""Writes the stored runs of format version 2 that are missing: python -m tests.stored.make

Each folder gets the run, the files that its settings name, and its log as `log-DAY.parquet`. The folders stand for what
users have stored, so --overwrite is only for a format that no release has written yet.
"""

import argparse
import shutil
import warnings
from contextlib import chdir
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ope_beam import Result, evaluate, merge
from ope_beam.runs.ownership import REPORT
from ope_beam.runs.result import FORMAT_VERSION
from tests.stored.cases import CASES, Case

STORED = Path(__file__).parent


def write(name: str) -> None:
    """Logs are given as tables and files by relative names, so that no path of this machine is stored."""
    folder = STORED / name
    folder.mkdir()
    with chdir(folder):
        if "merged" in name:
            result = merge([_evaluated(CASES[name](day), day) for day in (0, 1)])
        else:
            result = _evaluated(CASES[name](0), day=0)
        result.save("run")
    (folder / "run" / REPORT).unlink()  # nothing reads it, and it is larger than all the rest


def _evaluated(case: Case, day: int) -> Result:
    """Also writes the case's inputs, into the current folder."""
    for name, content in case.files.items():
        if isinstance(content, pa.Table):
            pyarrow.csv.write_csv(content, name)
        else:
            Path(name).write_text(content)
    pq.write_table(case.log, f"log-{day}.parquet", compression="zstd")
    if case.outcomes:
        pq.write_table(case.outcomes, f"outcomes-{day}.parquet", compression="zstd")
    return evaluate(case.log, case.settings, case.outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--overwrite", action="store_true", help="also write those that exist")
    arguments = parser.parse_args()
    if FORMAT_VERSION != 2:
        parser.error(f"These cases are for format version 2, and this release writes {FORMAT_VERSION}.")
    warnings.simplefilter("ignore", UserWarning)  # some cases are there to store a warning
    for name in CASES:
        if (STORED / name).exists():
            if not arguments.overwrite:
                continue
            shutil.rmtree(STORED / name)
        write(name)
        print(f"Wrote {name}")


if __name__ == "__main__":
    main()
