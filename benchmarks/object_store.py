"""What reading from S3 adds to a run, against one plain GET of each object. It needs `minio` on PATH.

Usage: python -m benchmarks.object_store
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

import ope_beam
from ope_beam import storage
from tests.io.s3_servers import build_flags, run_server, upload_directory
from tests.log_files import decisions

SHAPES = [(40, 1000), (1000, 1000), (4, 2_500_000)]  # files, and the rows of the first. Each has one more


def measure_cpu_seconds(function, *arguments):
    """Of this process alone: the median of three calls, after one that loads what is needed."""
    seconds = []
    for _ in range(4):
        start = time.process_time()
        function(*arguments)
        seconds.append(time.process_time() - start)
    return statistics.median(seconds[1:])


def download_objects(client, keys):
    for key in keys:
        client.get_object(Bucket="bucket", Key=key)["Body"].read()


def main():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    print("| files | rows in each | CPU time against local files | added CPU time against plain GETs |")
    print("| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as work, run_server("minio", Path(work)) as client:
        storage.use_flags(build_flags(client.meta.endpoint_url))
        for file_count, row_count in SHAPES:
            prefix = f"log-{file_count}"
            keys = [f"{prefix}/{seed}.parquet" for seed in range(file_count)]
            Path(work, prefix).mkdir()
            for seed, key in enumerate(keys):
                pq.write_table(decisions(row_count + seed, seed), Path(work, key))
            upload_directory(client, prefix, Path(work, prefix))
            local = measure_cpu_seconds(ope_beam.evaluate, Path(work, prefix), {"bandit": True})
            remote = measure_cpu_seconds(ope_beam.evaluate, f"s3://bucket/{prefix}", {"bandit": True})
            plain = measure_cpu_seconds(download_objects, client, keys)
            added = f"{(remote - local) / plain:.1f}x ({1000 * (remote - local) / file_count:.0f} ms a file)"
            print(f"| {file_count:,} | {row_count:,} | {remote / local:.1f}x | {added} |")


if __name__ == "__main__":
    main()
