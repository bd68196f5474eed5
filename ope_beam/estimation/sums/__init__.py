"""The mergeable sums that a log is reduced to. Their size follows segments, policies and steps, never episodes.

A *cell* is one value of a column, such as one segment. Every array here has a row per cell.
`segments` says what is summed for the estimates, and `summing` does it.
"""
