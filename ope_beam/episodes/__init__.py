"""From a partition's steps to whole, ordered episodes.

`assembly` is the sequence: it runs `ordering` and the `checks` over `partition_rows`, and `placing` then lays the valid
episodes out as a `batch`. The invalid ones become `rejects`, for which there are `remedies`.
"""
