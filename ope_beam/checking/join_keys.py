"""The key on which a row is joined: one id, made from one or more columns, that is the same on both sides.

A program that holds integer ids as floats writes them as 7.0 or 1.2345678E7. Such an id is spelled as its integer if
the float is exact. Otherwise it is refused, as it would match no decision, or another event's.
"""

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.errors import InputError
from ope_beam.values import columns, spelling

_EXACT_INTEGERS = 2**53  # a float holds each one below this
# A whole mantissa needs a sign after it, since 12E3 is more likely a code.
_WITH_EXPONENT = r"^-?\d(\.\d+[eE]\+?|[eE]\+)\d\d?$"
_LONG_WITH_POINT = r"^-?\d{16,}\.0$"
# Spreadsheets write a number of 12 digits or more with only its first six.
_SHORTENED = r"^-?\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d)$"


def join_key(table: pa.Table, names: list[str], source: str) -> pa.Array:
    """One id per row. Several columns are joined by commas."""
    if len(names) == 1:
        return _single_key(table[names[0]], names[0], source)
    if all(pa.types.is_integer(table[name].type) and not table[name].null_count for name in names):
        # Integers have one spelling and nothing to escape, so this gives the same text as the general way below.
        texts = [columns.text(table[name]) for name in names]
        return columns.ids(pc.binary_join_element_wise(*texts, ","))
    return columns.ids(columns.crossed([_key_part(table[name], name, source) for name in names]))


def _single_key(column: columns.Column, name: str, source: str) -> pa.Array:
    if columns.is_text(columns.value_type(column)):
        column = _floats_as_integers(columns.text(column), name, source)
    return columns.read(column, columns.ids, name, source)


def _key_part(column: columns.Column, name: str, source: str) -> pa.DictionaryArray:
    """The other side is not at hand to show whether 0.50 is a number, so both sides take it for one."""
    stored = columns.read(column, columns.as_stored, name, source)
    labels = columns.labels(columns.respelled(stored, _floats_as_integers(stored.dictionary, name, source)))
    return columns.respelled(labels, spelling.as_numbers(labels.dictionary))


def _floats_as_integers(text: pa.Array, name: str, source: str) -> pa.Array:
    """Spells 1.2345678E7 as 12345678, and refuses a float that may have lost digits."""
    if not _may_hold_floats(text):
        return text
    _refuse_rounded(text.filter(pc.match_substring_regex(text, _SHORTENED)), name, source)
    is_float = pc.match_substring_regex(text, f"{_WITH_EXPONENT}|{_LONG_WITH_POINT}").fill_null(False)
    written = text.filter(is_float)
    floats = written.cast(pa.float64())
    _refuse_rounded(written.filter(pc.greater_equal(pc.abs(floats), float(_EXACT_INTEGERS))), name, source)
    is_whole = pc.equal(floats, pc.trunc(floats))
    integers = floats.cast(pa.int64(), safe=False).cast(pa.string())
    return pc.replace_with_mask(text, is_float, pc.if_else(is_whole, integers, written))


def _may_hold_floats(text: pa.Array) -> bool:
    """Spares most logs a pattern match on every row."""
    if not len(text):
        return False
    offsets = columns.byte_offsets(text)
    characters = columns.byte_data(text)[offsets[0] : offsets[-1]].tobytes()
    return b"." in characters or b"+" in characters


def _refuse_rounded(rounded: pa.Array, name: str, source: str) -> None:
    if len(rounded):
        raise InputError(
            f"{source}: column {name!r} holds the id {rounded[0].as_py()!r}, which was saved as a float and may have "
            "lost its last digits. Export the ids again from their origin, as integers or as text."
        )
