"""Times as people spell them. A date with two readings is refused."""

from datetime import UTC, date, datetime

import pytest

from ope_beam import Config, InputError, evaluate
from ope_beam.io.formats import streams
from tests.log_files import decisions, write


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-14T00:05:00Z",
        "2026-03-14 01:05:00+01:00",
        "2026-03-14 00:05:00.000000 UTC",
        "2026/3/14 0:05",
        "14.03.2026 00:05",
        "14/03/2026 00:05:00",
        "3/14/26 0:05",
        "3/14/2026 12:05 AM",
        "3/13/2026 7:05 PM -0500",
        "14-Mar-2026 00:05",
        "March 14, 2026 12:05 am",
    ],
)
def test_time_spellings(column, cell):
    assert column([cell, ""], "time") == [datetime(2026, 3, 14, 0, 5, tzinfo=UTC), None]


def test_dates_with_two_readings_or_none(column):
    with pytest.raises(InputError, match="date_order="):
        column(["01/02/2026"], "time")
    assert [column(["01/02/2026"], "time", date_order=order)[0].month for order in ("dmy", "mdy")] == [2, 1]
    with pytest.raises(InputError, match="impossible time"):
        column(["31/02/2026"], "time")


@pytest.mark.parametrize("cell", ["26/03/01", "26-03-01", "26.03.01", "26/3/1 0:00", "26-Mar-01"])
def test_a_two_digit_year_may_be_first_or_last(column, cell):
    with pytest.raises(InputError, match=r"ambiguous.*date_order='ymd'"):
        column([cell, "2026-03-02"], "time")
    assert column([cell], "time", date_order="ymd") == [datetime(2026, 3, 1, tzinfo=UTC)]
    if cell.endswith("01"):
        assert column([cell], "time", date_order="dmy") == [datetime(2001, 3, 26, tzinfo=UTC)]


def test_the_order_of_day_and_month_holds_for_a_whole_file(column, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 16)
    assert {time.month for time in column(["14/03/2026", *["01/03/2026"] * 5], "time")} == {3}
    with pytest.raises(InputError, match="impossible time"):
        column([*["14/03/2026"] * 5, *["03/14/2026"] * 5], "time")


def test_nanoseconds_stay_exact(column):
    assert column(["1773446700000000001"], "time", decimal="comma") == [1773446700000000001]


@pytest.mark.parametrize("cell", ["14.03.2026", "2026/3/14", "14 Mar 2026", "Mar 14, 26", "14. 03. 2026"])
def test_a_date_alone_is_at_midnight(column, cell):
    assert column([cell], "time") == [datetime(2026, 3, 14, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("cells", "order", "day"),
    [
        (["01.02.2026"], None, date(2026, 2, 1)),
        (["01.02.2026"], "mdy", date(2026, 1, 2)),
        (["14-Mar-26"], "mdy", date(2026, 3, 14)),
        (["14/3/26", "1/3/26"], None, date(2026, 3, 14)),
        (["Sep. 11, 2026"], None, date(2026, 9, 11)),
        (["14/03/99"], None, date(1999, 3, 14)),
        (["2026/01/02"], "dmy", date(2026, 1, 2)),
    ],
)
def test_what_settles_the_order(column, cells, order, day):
    assert column(cells, "time", date_order=order)[0].date() == day


def test_a_mistyped_day_does_not_put_the_year_first(column):
    with pytest.raises(InputError, match="ambiguous"):
        column(["14/03/26", "41/03/26"], "time")


@pytest.mark.parametrize("cell", ["29.02.2026", "31 Apr 2026", "14 Foo 2026", "14.03.2026 25:00", "14.03.2026 1:00:61"])
def test_impossible_times(column, cell):
    with pytest.raises(InputError, match="impossible time"):
        column([cell], "time")


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("20260301000500", "%Y%m%d%H%M%S"),
        ("28/Feb/2026:23:05:00 -0100", "%d/%b/%Y:%H:%M:%S %z"),
        ("Sun Mar 1 00:05:00 2026", "%a %b %d %H:%M:%S %Y"),
        ("2026-01-03T00:05", "%Y-%d-%mT%H:%M"),
    ],
)
def test_a_time_format_reads_any_spelling(column, cell, time_format):
    assert column([cell, "NA"], "time", time_format=time_format) == [datetime(2026, 3, 1, 0, 5, tzinfo=UTC), None]


@pytest.mark.parametrize(
    ("cell", "message"), [("2026-03-01", "does not match"), ("30.02.2026", "no such day"), ("01.03.26", "write %y")]
)
def test_what_a_time_format_refuses(column, cell, message):
    with pytest.raises(InputError, match=f"log.csv: column 'x' holds .*{message}"):
        column([cell], "time", time_format="%d.%m.%Y")


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_the_time_format_reaches_the_reader(tmp_path, ending):
    path = write(decisions(2, timestamp=["20260301", "20260401"]), tmp_path / f"log.{ending}")
    config = Config(bandit=True, time_format="%Y%m%d", starts_in=("2026-03-01", "2026-03-02"))
    assert evaluate(path, config).run["counts"]["used"] == 1
