"""Numbers as spreadsheets spell them."""

import pytest

from ope_beam import InputError


@pytest.mark.parametrize(("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)])
def test_a_number_with_two_readings_needs_the_mark(column, cell, point, comma):
    with pytest.raises(InputError, match="decimal='point'` or `decimal='comma'"):
        column([cell, "12"], "number")
    assert column([cell], "number", decimal="point") == column([cell, "0.5"], "number")[:1] == [point]
    assert column([cell], "number", decimal="comma") == column([cell, "0,5"], "number")[:1] == [comma]
