"""Finds a log's files or tables, and reads them as Arrow batches.

`listing.LogReader` is the way in. On the driver or one worker, it

    finding.py   turns paths and globs into files (with patterns.py, hive.py and warehouse/),
    copies.py    refuses backups and leaves out copies, and
    tasks.py     divides the files into pieces, and the pieces into tasks of about equal size.

Then, on any worker, files.py reads a piece with the reader of its format (formats/).
bigquery.py does all of this for bq:// tables, and conversion.py takes tables that are already in memory.
"""
