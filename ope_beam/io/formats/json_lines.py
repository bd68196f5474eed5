"""JSON Lines. A file is divided at its line ends.

The first lines show which fields there are. Arrow then parses only the wanted ones, a block at a time. A block that
Arrow cannot take goes through Python's parser, which is slow, but allows mixed types and can name a bad line.
"""

import codecs
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.json as arrow_json

from ope_beam.errors import InputError
from ope_beam.io.formats import records, streams
from ope_beam.io.formats.base import Format, Piece, ReadSettings, Wanted
from ope_beam.io.formats.cells import CellConverter
from ope_beam.io.formats.fields import RecordFields
from ope_beam.io.formats.number_cells import NumberStyle
from ope_beam.values import nesting
from ope_beam.values.columns import Kind


class JsonLines(Format):
    # Fields that are looked for even if the first lines lack them.
    expected: Mapping[str, pa.DataType] = {}

    def rows(self, piece: Piece, settings: ReadSettings) -> int:
        return streams.estimated_lines(piece, settings)

    def splittable(self, path: str, settings: ReadSettings) -> bool:
        return streams.is_utf8(settings)

    def data_lines(self, block: bytes) -> bytes:
        """Without the lines that a dialect writes between its records."""
        return block

    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        sample = self._first_records(piece, settings)
        if not sample:
            return
        types_shown = {field.name: field.type for field in records.schema_of(sample)}
        schema = pa.schema({**types_shown, **self.expected})
        saw_all = len(sample) < records.SAMPLE_SIZE and piece.size < streams.HEAD_BYTES
        fields = RecordFields(schema, wanted, settings, piece.path, saw_all)
        cells = CellConverter(piece.path, NumberStyle(), settings)
        for block in map(self.data_lines, streams.lines(piece, settings)):
            table = _parsed_by_arrow(block, fields)
            if table is None:
                decoded = list(_records(block, piece.path, settings))
                fields.require_no_late_role(decoded)
                table = records.table(decoded, fields.paths)
            if table.num_rows:
                yield pa.table({name: cells.convert(name, table[name], kind) for name, kind in fields.kinds.items()})

    def _first_records(self, piece: Piece, settings: ReadSettings) -> list[dict[str, Any]]:
        """The same for every part of the file. Its head may hold no record at all."""
        head = streams.head(piece.path, settings)
        whole_file = streams.lines(Piece(piece.path, piece.size), settings)
        for block in map(self.data_lines, itertools.chain([head], whole_file)):
            if block.strip():
                return list(itertools.islice(_records(block, piece.path, settings), records.SAMPLE_SIZE))
        return []


def _parsed_by_arrow(block: bytes, fields: RecordFields) -> pa.Table | None:
    """None if a field is new or changes its type, or if a line is bad."""
    schema = pa.schema(_pruned(fields.schema, fields.kinds))
    one_block = arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1)

    def parse(other_fields: str) -> pa.Table:
        options = arrow_json.ParseOptions(schema, unexpected_field_behavior=other_fields)
        return nesting.select(arrow_json.read_json(pa.BufferReader(block), one_block, options), fields.kinds)

    with suppress(pa.ArrowInvalid):  # where every field is in use, Arrow itself shows that none is new
        return parse("error")
    # Otherwise msgspec does, and then Arrow may skip the fields that are not in use.
    with suppress(pa.ArrowInvalid, ValueError, RecursionError, msgspec.DecodeError):
        msgspec.json.Decoder(fields.record_type()).decode_lines(block.removeprefix(codecs.BOM_UTF8))
        return parse("ignore")
    return None


def _records(block: bytes, path: str, settings: ReadSettings) -> Iterator[dict[str, Any]]:
    for line in filter(bytes.strip, block.removeprefix(codecs.BOM_UTF8).splitlines()):
        try:
            record = json.loads(line.decode(), object_pairs_hook=_without_repeated_keys)
            if not isinstance(record, dict):
                raise ValueError("it is not an object")
        except UnicodeError:
            raise streams.wrong_encoding(path, settings) from None
        except RecursionError:
            raise InputError(
                f"{path}: the line {_excerpt(line)} is nested too deeply to read. Export it without the deep field."
            ) from None
        except ValueError as error:
            raise InputError(
                f"{path}: cannot read the line {_excerpt(line)}: {error}. Each line must be one whole JSON object. If "
                "the file is cut short, export it again; if it is one array, convert it with jq -c '.[]'; if its "
                "objects span lines, with jq -c '.'. For Vowpal Wabbit's logs, give --format dsjson."
            ) from None
        yield record


def _excerpt(line: bytes) -> str:
    return repr(line[:120].decode(errors="replace"))


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} is repeated")
    return fields


def _pruned(fields: Iterable[pa.Field], kinds: Mapping[str, Kind], prefix: str = "") -> dict[str, pa.DataType]:
    """The types of these fields, without all that is not wanted. `prefix` is the start of their dotted names."""
    types = {field.name: _pruned_type(field.type, kinds, prefix + field.name) for field in fields}
    return {name: dtype for name, dtype in types.items() if dtype is not None}


def _pruned_type(dtype: pa.DataType, kinds: Mapping[str, Kind], name: str) -> pa.DataType | None:
    if nesting.is_list(dtype):
        inner = _pruned_type(dtype.value_type, kinds, name)
        return None if inner is None else pa.list_(inner)
    if pa.types.is_struct(dtype):
        fields = _pruned(dtype, kinds, f"{name}.")
        return pa.struct(fields) if fields else None
    if name not in kinds:
        return None
    # Later lines may have a fraction where the first had integers, or a value where they had null.
    if kinds[name] in ("number", "feature") and dtype in (pa.int64(), pa.null()):
        return pa.float64()
    return pa.string() if dtype == pa.null() else dtype
