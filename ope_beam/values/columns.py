"""Converts an Arrow column, however it was stored, to one of the few kinds that the evaluation works with.

    numbers, flags   a numpy array of floats
    times            timestamps in UTC, or plain numbers
    ids              int64 or binary; only ever compared for equality
    labels           text, as a dictionary array: segments, states, actions and the keys of policies

A dictionary array holds its distinct values once, and an index into them for each row. Here that index is a *code*.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Array, Floats, Ints, Labels
from ope_beam.errors import InputError
from ope_beam.values import spelling

type Column = pa.Array | pa.ChunkedArray
# "id" and "label" columns are never read as numbers from text, so that 007 and 7 stay apart. "any" is for code.
# A "feature" is read as numbers if all its values are, and otherwise as it stands.
Kind = Literal["id", "label", "number", "flag", "time", "feature", "any"]
TIMESTAMP = pa.timestamp("ns", "UTC")
TRIAL_ROWS = 16  # a cast goes on after a failure, making a message for each, so it is tried on a few rows first
_LAST_ASCII = 127
_ISO_DATE = r"^\d{4}-\d\d-"
_ENDS_IN_ZONE = r":.*(Z|[+-]\d\d(:?\d\d)?)$"


def read[T](
    column: Column, convert: Callable[[Column], T], name: str, source: str, remedy: str = "Mend it.", holds: str = ""
) -> T:
    """Converts a user's column, and says where a failure is. `holds` says what a converter from elsewhere takes."""
    try:
        return convert(column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        expected: dict[object, str] = {
            numbers: "numbers",
            times: "times",
            ids: "integers, strings or bytes",
            flags: "true or false",
        }
        holds = holds or expected.get(convert, "plain values")
        raise InputError(f"{source}: column {name!r} must hold {holds}. {error}. {remedy}") from None


# How a column is stored


def flat(column: Column) -> pa.Array:
    """In one chunk."""
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    if pa.types.is_dictionary(column.type) and _outgrows_indices(column):
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
    return column.combine_chunks()


def _outgrows_indices(column: pa.ChunkedArray) -> bool:
    """Whether the chunks' dictionaries together may need wider indices."""
    bits = column.type.index_type.bit_width
    if bits >= 32:
        return False
    values = pa.chunked_array([chunk.dictionary for chunk in column.chunks], column.type.value_type)
    largest_index = 2 ** (bits - 1) - 1
    return len(values.unique()) >= largest_index


def decoded(column: Column) -> pa.Array:
    """In one chunk, and in a type that Arrow's functions take: no dictionary, extension type or view."""
    array = flat(column)
    if pa.types.is_dictionary(array.type):
        return decoded(array.dictionary).take(array.indices)
    if pa.types.is_decimal32(array.type) or pa.types.is_decimal64(array.type):
        return array.cast(pa.decimal128(array.type.precision, array.type.scale))
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    return array.cast(pa.string()) if pa.types.is_string_view(array.type) else array


def is_text(dtype: pa.DataType) -> bool:
    return pa.types.is_string(dtype) or pa.types.is_large_string(dtype)


def value_type(column: Column) -> pa.DataType:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def holds_numbers(column: Column) -> bool:
    dtype = value_type(column)
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)


def take(column: Column, rows: Ints) -> pa.Array:
    return pc.take(flat(column), rows, boundscheck=False)


def byte_offsets(array: pa.Array) -> Ints:
    """Of text or binary: value i is `byte_data(array)[offsets[i] : offsets[i + 1]]`."""
    return np.frombuffer(array.buffers()[1], np.int32, count=len(array) + 1, offset=4 * array.offset)


def byte_data(array: pa.Array) -> Array:
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)


def _nan_as_null(floats: pa.Array) -> pa.Array:
    return pa.array(floats.to_numpy(zero_copy_only=False), from_pandas=True)


# Numbers, flags and times


def numbers(column: Column) -> Floats:
    """Nulls become NaN."""
    return decoded(column).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def flags(column: Column) -> Floats:
    """True is 1, false 0 and null NaN; other numbers stay as they are."""
    array = decoded(column)
    return numbers(array.cast(pa.bool_()) if is_text(array.type) else array)


def times(column: Column) -> pa.Array:
    """Timestamps in UTC, which is assumed where there is no zone; or plain numbers, which only give an order."""
    array = decoded(column)
    if is_text(array.type):
        array = _parsed_times(array)
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        try:
            return array.cast(TIMESTAMP)
        except pa.ArrowInvalid:
            earliest, latest = (value.cast(pa.string()) for value in pc.min_max(array).values())
            raise pa.ArrowInvalid(f"Its range is {earliest} to {latest}, but years must be 1678 to 2261") from None
    if pa.types.is_floating(array.type) or pa.types.is_decimal(array.type):
        return pa.array(numbers(array), from_pandas=True)
    return array if pa.types.is_null(array.type) else array.cast(pa.int64())


def _parsed_times(strings: pa.Array) -> pa.Array:
    """The first value shows whether all are numbers, ISO times with a zone, or ISO times without one."""
    first = strings.drop_null()[:1]
    if not _all_match(first, _ISO_DATE):
        return strings.cast(pa.int64() if _all_match(strings, r"^-?\d+$") else pa.float64())
    return strings.cast(TIMESTAMP if _all_match(first, _ENDS_IN_ZONE) else pa.timestamp("ns"))


def _all_match(strings: pa.Array, pattern: str) -> bool:
    """False if there is no value at all."""
    return bool(pc.all(pc.match_substring_regex(strings, pattern)).as_py())


# Ids


def ids(column: Column) -> pa.Array:
    """int64 or binary. The integer 500 and the texts 500 and 500.0 are the same id."""
    array = decoded(column)
    if pa.types.is_floating(array.type):  # pandas stores integers this way once one is missing
        return _ids_of_floats(array)
    if array.type == pa.uint64() and (pc.max(array).as_py() or 0) >= 2**63:
        return array.cast(pa.string()).cast(pa.binary())
    if pa.types.is_integer(array.type) or pa.types.is_null(array.type):
        return array.cast(pa.int64())
    if pa.types.is_decimal(array.type):
        array = pc.if_else(pc.equal(array, 0), "0", array.cast(pa.string()))  # Arrow writes this one as 0E-9
    if is_text(array.type) or pa.types.is_temporal(array.type):
        array = array.cast(pa.string())
        if _may_need_respelling(array):
            array = spelling.plain_ids(array)
    return empty_as_null(array.cast(pa.binary()))  # an empty id would join unrelated rows


def _ids_of_floats(floats: pa.Array) -> pa.Array:
    floats = _nan_as_null(floats)
    significant_bits = np.finfo(np.dtype(f"f{floats.type.byte_width}")).nmant + 1
    largest = pc.max(pc.abs(floats)).as_py() or 0
    if largest >= 2**significant_bits:
        raise pa.ArrowInvalid("these floats are too large to be exact ids")
    return floats.cast(pa.int64())


def empty_as_null(strings: pa.Array) -> pa.Array:
    lengths = pc.binary_length(strings)
    if pc.min(lengths).as_py() != 0:
        return strings
    return pc.if_else(pc.equal(lengths, 0), None, strings)


def kind_of_ids(column: Column) -> str:
    """A UUID's bytes never equal its text. Stored sums rest on the hashes of both, so a log must keep to one."""
    return "UUIDs as bytes" if column.type == pa.uuid() else "text or numbers"


def _may_need_respelling(strings: pa.Array) -> bool:
    """Whether some id is not ASCII, or ends as 500.0 does. It spares most logs a pattern match on every row."""
    if strings.null_count == len(strings):
        return False
    offsets = byte_offsets(strings)
    data = byte_data(strings)[offsets[0] : offsets[-1]]
    if not len(data):
        return False
    if data.max() > _LAST_ASCII:
        return True
    last_bytes = data.take(offsets[1:] - (offsets[0] + 1), mode="clip")
    ending_in_zero = strings.take(np.flatnonzero(last_bytes == ord("0")))
    without_zeros = pc.ascii_rtrim(ending_in_zero, "0")
    return pc.ends_with(without_zeros, ".").true_count > 0


def of_one_type(parts: Sequence[Column]) -> Sequence[Column]:
    """Several columns of `ids`. Where some are binary, integers become their spelling."""
    if len({part.type for part in parts}) <= 1:
        return parts
    return [part.cast(pa.string()).cast(pa.binary()) if part.type == pa.int64() else part for part in parts]


def encoded_ids(parts: Sequence[pa.ChunkedArray]) -> tuple[Ints, pa.Array]:
    """A code per row of these columns of `ids`, and the distinct ids."""
    chunks = [chunk for part in of_one_type(parts) for chunk in part.chunks]
    encoded = pa.concat_arrays(chunks or [pa.array([], pa.int64())]).dictionary_encode()
    return codes(encoded).astype(np.intp), encoded.dictionary


# Labels


def text(column: Column) -> pa.Array:
    """Values as Arrow writes them. Bytes that are not text are written in hexadecimal."""
    array = decoded(column)
    try:
        return array.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([value and value.hex() for value in array.to_pylist()], pa.string())


def labels(column: Column) -> pa.DictionaryArray:
    """Values as text, each in its one spelling."""
    array = as_stored(column)
    spelled = spelling.plain(array.dictionary)
    if holds_numbers(column):
        spelled = spelling.as_numbers(spelled)
    return respelled(array, spelled)


def as_stored(column: Column) -> pa.DictionaryArray:
    """As `labels`, but each value is spelled as Arrow writes it. NaN is null."""
    array = flat(column)
    if pa.types.is_floating(value_type(array)):
        array = _nan_as_null(decoded(array))
    if pa.types.is_null(array.type):
        array = text(array)
    if not pa.types.is_dictionary(array.type):
        array = decoded(array).dictionary_encode()
    return respelled(array, text(array.dictionary))


def as_among(array: pa.DictionaryArray, known: pa.Array) -> pa.DictionaryArray:
    """Labels as `known` spells them, so that 0.50 finds 0.5 and true finds 1."""
    return respelled(array, spelling.as_among(array.dictionary, known))


def look_up(array: pa.DictionaryArray, known: pa.Array) -> Ints:
    """As `places`, among labels from elsewhere, which may spell a number in another way."""
    return places(as_among(array, known), known)


def respelled(array: pa.DictionaryArray, dictionary: pa.Array) -> pa.DictionaryArray:
    """With a new spelling for each entry of its dictionary. Entries that are then alike become one."""
    indices = array.indices
    distinct = dictionary.dictionary_encode()
    if len(distinct.dictionary) < len(dictionary):
        indices = distinct.indices.take(indices)
        dictionary = distinct.dictionary
    return pa.DictionaryArray.from_arrays(indices.cast(pa.int32()), dictionary, safe=False)


def codes(array: pa.DictionaryArray) -> Ints:
    """Nulls get the code after the last value's."""
    indices = array.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(len(array.dictionary))
    return indices.to_numpy()


def places(array: pa.DictionaryArray, known: pa.Array) -> Ints:
    """Each row's index in `known`; -1 where it is null or not there."""
    place_of_value = pc.index_in(array.dictionary, known).fill_null(-1).to_numpy()
    place_of_code = np.append(place_of_value, np.int32(-1))
    return place_of_code[codes(array)]


def coded(array: pa.DictionaryArray) -> tuple[pa.Array, Ints]:
    """The labels that occur, sorted, and each row's index among them."""
    distinct = text(array).unique().sort()
    return distinct, places(array, distinct)


def crossed(arrays: Sequence[pa.DictionaryArray]) -> pa.DictionaryArray:
    """One label for each combination: the values joined by commas. Only distinct combinations are spelled."""
    if len(arrays) == 1:
        return arrays[0]
    # Each column adds a digit to the joint code, which is then renumbered from 0 so that it cannot overflow.
    joint_codes = np.zeros(len(arrays[0]), np.int64)
    for array in arrays:
        base = len(array.dictionary) + 1
        combinations = pa.array(joint_codes * base + codes(array)).dictionary_encode()
        joint_codes = combinations.indices.to_numpy().astype(np.int64)
    example_rows = np.empty(len(combinations.dictionary), np.int64)
    example_rows[joint_codes] = np.arange(len(joint_codes))
    joined = pc.binary_join_element_wise(*(_escaped(array, example_rows) for array in arrays), ",")
    return pa.DictionaryArray.from_arrays(combinations.indices, joined, safe=False)


def _escaped(array: pa.DictionaryArray, rows: Ints) -> pa.Array:
    """These rows' labels, with a backslash before each comma and backslash, and \\N for a null."""
    values = pc.replace_substring_regex(array.dictionary, r"([\\,])", r"\\\1")
    return values.take(array.indices.take(rows)).fill_null("\\N")


def used_labels(array: pa.DictionaryArray) -> Labels:
    """For numpy: the codes and the values, without the values that no row has. Null is the value None."""
    row_codes = codes(array).astype(np.intp)
    null_code = len(array.dictionary)
    is_used = np.zeros(null_code + 1, bool)
    is_used[row_codes] = True
    used = np.flatnonzero(is_used)
    has_gaps = len(used) > 0 and used[-1] >= len(used)
    if has_gaps:
        renumbered = np.empty(used[-1] + 1, np.intp)
        renumbered[used] = np.arange(len(used))
        row_codes = renumbered[row_codes]
    values = array.dictionary.take(pa.array(used, mask=used == null_code))
    return Labels(row_codes, values.to_pylist())


def constant(value: str, rows: int) -> pa.DictionaryArray:
    """The same label in every row."""
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), pa.array([value]), safe=False)
