"""The exchange brings the rows that share an id into one partition, whatever files they came from.

`partitions` splits batches by a hash of the id. On a cluster the parts go through the runner's `shuffle` as `blobs`,
and on a local runner to the files of `spill`. With windows, `start_windows` keeps episodes whole.
"""
