"""Arrow columns as numbers, ids, labels and times, however they were stored."""
