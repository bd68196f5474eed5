"""Every kind of fault has its words, and a code in the manual."""

import re
from pathlib import Path

import pytest

from ope_beam.tally.faults import Fault, FaultKind

MANUAL = Path(__file__).parents[2] / "docs" / "reference.md"


@pytest.mark.parametrize("kind", FaultKind)
def test_every_kind_has_words(kind):
    assert "None" not in str(Fault(kind, column="{x}", first_step=0, mapping="a=b", words="so"))


def test_the_manual_lists_exactly_the_codes_that_rejects_can_have():
    table = MANUAL.read_text(encoding="utf-8").partition("| `reason_code` |")[2].partition("\n\n")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(FaultKind) - {FaultKind.UNCLASSIFIED}
