"""Holds elements back until a side input is ready, in the runner's shuffle and not in its memory.

Flink keeps the elements that wait for a side input on its heap, and then hands them all over as one bundle. What waits
in a `GroupByKey` is on disk, and comes out a key at a time.
"""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam


def grouped_after(
    keyed: beam.PCollection, awaited: beam.PCollection, is_grouped_already: bool, name: str = ""
) -> beam.PCollection:
    """`GroupByKey`, which gives no group of a window before that window of `awaited` can be read as a side input.

    A group is complete only when all inputs are. One input here is empty, and ends once it has read that side input.
    `is_grouped_already` says that another `GroupByKey` takes `keyed` too. `name` starts the labels.
    """
    nothing = beam.FlatMap(_nothing, beam.pvalue.AsIter(awaited)).with_output_types(keyed.element_type)
    barrier = awaited | f"{name}Await" >> nothing
    if is_grouped_already:
        # Beam's Java runners fail on a Flatten of one input that leaves the worker and one that does not.
        barrier | f"{name}Await/Leave" >> beam.GroupByKey()
    return (keyed, barrier) | f"{name}Await/Flatten" >> beam.Flatten() | f"{name}Await/GroupByKey" >> beam.GroupByKey()


def _nothing(_element: object, _side_input: Iterable[object]) -> list[Any]:
    return []
