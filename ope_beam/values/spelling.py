"""One spelling for each value, however it was stored. Every function here maps an array of text to another.

Most spellings of a value are plainly the same, and `plain` gives them one form. A fraction that ends in zeros is not:
0.50 may be the number 0.5, but version 1.10 is not version 1.1. Such text keeps its zeros until it meets a number.
"""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d:\d\d"
_ZONE = r"[+-]\d\d:\d\d"

# A rule is a pattern and its replacement. Rules apply in the order of their lists.
_Rule = tuple[str, str]
_ZERO_FRACTION = (r"^(-?\d+)\.0+$", r"\1")  # 7.00 is 7
_ZERO = (r"^-?0(E-\d+)?$", "0")  # -0, and 0E-9 as Arrow writes a decimal
_FLAGS = [(r"^(True|TRUE)$", "true"), (r"^(False|FALSE)$", "false")]
_TIMES = [
    (rf"^({_DAY})T(\d\d:\d\d)", r"\1 \2"),  # a space in place of the T
    (rf"^({_DAY} \d\d:\d\d)($|[Z+-])", r"\1:00\2"),  # always seconds
    (rf"^({_DAY} {_CLOCK}[.\d]*)(Z| UTC|\+00(:?00)?)$", r"\1"),  # no zone for UTC
    (rf"^({_DAY} {_CLOCK}[.\d]*[+-]\d\d)(\d\d)$", r"\1:\2"),  # +0100 is +01:00
    (rf"^({_DAY} {_CLOCK})(?:\.0+|(\.\d*[1-9])0+)({_ZONE})?$", r"\1\2\3"),  # no zeros at the end of a fraction
    (rf"^({_DAY}) 00:00:00$", r"\1"),  # midnight is its date
]
_FRACTION = r"^-?(0|[1-9]\d*)?\.\d+$"
_EXPONENT = r"^-?\d(\.\d+)?[eE][+-]\d\d?$"  # without a sign, it is more likely a code such as 12E3
_NUMBERS = [
    (r"^(-?(?:0|[1-9]\d*)?\.\d*[1-9])0+$", r"\1"),  # 0.50 is 0.5
    (r"^(-?)(\.\d+)$", r"\10\2"),  # .5 is 0.5
]
_FLAGS_AS_NUMBERS = [("^true$", "1"), ("^false$", "0")]


def plain(text: pa.Array) -> pa.Array:
    """1.0 is 1, True is true, accents are composed, and a time has no zeros that say nothing."""
    return _replaced(_composed(text), [_ZERO_FRACTION, _ZERO, *_FLAGS, *_TIMES])


def plain_ids(text: pa.Array) -> pa.Array:
    """The part of `plain` that ids get. Stored sums depend on the hashes of ids, so all others stay as they are."""
    return _replaced(_composed(text), [_ZERO_FRACTION])


def as_numbers(text: pa.Array) -> pa.Array:
    """For `plain` text that stands for numbers: 0.50 and 5e-1 are 0.5, and true is 1."""
    has_exponent = pc.match_substring_regex(text, _EXPONENT).fill_null(False)
    if has_exponent.true_count:
        in_full = [f"{Decimal(number):f}" for number in text.filter(has_exponent).to_pylist()]
        text = pc.replace_with_mask(text, has_exponent, plain(pa.array(in_full)))
    return _replaced(text, [*_NUMBERS, *_FLAGS_AS_NUMBERS])


def as_flags(text: pa.Array) -> pa.Array:
    """For text that is compared with true or false: `t` and `Yes` are true."""
    return _replaced(text, [("^(?i:t|y|yes|true)$", "true"), ("^(?i:f|n|no|false)$", "false")])


def is_fraction(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, _FRACTION)


def as_among(text: pa.Array, known: pa.Array) -> pa.Array:
    """Spells each value that is not `known` as the known one that is the same number, if there is one.

    Where the text has both 1.1 and 1.10, they are two labels, and neither stands for the other.
    """
    is_known = pc.is_in(text, known)
    if not is_known.false_count:
        return text
    is_taken = pc.and_(pc.is_in(known, text), is_fraction(known))
    free = known.filter(pc.invert(is_taken))
    same_number = free.take(pc.index_in(as_numbers(text), as_numbers(free)))
    return pc.if_else(is_known, text, pc.coalesce(same_number, text))


def _composed(text: pa.Array) -> pa.Array:
    """Unicode can store an accent within its letter or after it. This is the first form."""
    return pc.utf8_normalize(text, "NFC") if pc.string_is_ascii(text).false_count else text


def _replaced(text: pa.Array, rules: list[_Rule]) -> pa.Array:
    """Few values need any rule, so one pass finds them first."""
    any_pattern = "|".join(pattern for pattern, _ in rules)
    needs_one = pc.match_substring_regex(text, any_pattern).fill_null(False)
    if not needs_one.true_count:
        return text
    respelled = text.filter(needs_one)
    for pattern, replacement in rules:
        respelled = pc.replace_substring_regex(respelled, pattern, replacement, max_replacements=1)
    return pc.replace_with_mask(text, needs_one, respelled)
