"""A result's tables as Beam rows with a schema, which Beam's own sinks and `beam.Select` take."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Optional

import apache_beam as beam

from ope_beam.runs.result import Result
from ope_beam.runs.schemas import COUNT, FLAG, NUMBER, SCHEMAS, TEXT
from ope_beam.transforms.base import is_one_window

# Beam's schemas do not take `str | None` for a type.
_PYTHON_TYPES = {TEXT: Optional[str], NUMBER: Optional[float], COUNT: Optional[int], FLAG: Optional[bool]}  # noqa: UP045
_WINDOW_FIELDS = ("window_start", "window_end")  # as text, since WriteToParquet takes no Beam timestamp


class _ByName(tuple[Any, ...]):
    """Given a schema, `WriteToParquet` reads a row like a dict, and writes null for each name that is not `in` it."""

    _fields: tuple[str, ...]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._fields.index(key) if isinstance(key, str) else key)


def _row_type(name: str, table: str, *text_fields: str) -> type:
    """A named tuple with the columns of one of a result's tables."""
    fields: list[tuple[str, Any]] = [(field.name, _PYTHON_TYPES[field.type]) for field in SCHEMAS[table]]
    fields += [(field, str) for field in text_fields]
    base = NamedTuple(name, fields)  # type: ignore[misc]
    return type(name, (base, _ByName), {"__annotations__": dict(fields), "__module__": __name__})


# Each is pickled by its name here. Beam's row coder would give another worker a type that lacks `_ByName`.
EstimateRow = _row_type("EstimateRow", "estimates")
OverlapRow = _row_type("OverlapRow", "overlap")
WindowedEstimateRow = _row_type("WindowedEstimateRow", "estimates", *_WINDOW_FIELDS)
WindowedOverlapRow = _row_type("WindowedOverlapRow", "overlap", *_WINDOW_FIELDS)
_ROW_TYPES = {"estimates": (EstimateRow, WindowedEstimateRow), "overlap": (OverlapRow, WindowedOverlapRow)}


class AsRows(beam.PTransform):
    """Each `Result` to the rows of its `estimates` or its `overlap`."""

    def __init__(self, table: str) -> None:
        super().__init__()
        self.table = table

    def expand(self, results: beam.PCollection) -> beam.PCollection:
        plain, windowed = _ROW_TYPES[self.table]
        row_type = plain if is_one_window(results) else windowed
        return results | beam.FlatMap(_rows, self.table, row_type).with_output_types(row_type)


def _rows(result: Result, table: str, row_type: type, window: Any = beam.DoFn.WindowParam) -> Iterator[Any]:
    ends = []
    if isinstance(window, beam.window.IntervalWindow):
        ends = [window.start.to_rfc3339(), window.end.to_rfc3339()]
    for row in result.tables[table].select(SCHEMAS[table].names).to_pylist():
        yield row_type(*row.values(), *ends)
