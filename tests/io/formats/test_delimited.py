"""CSV as people save it gives the clean file's result, or a message that names the cause."""

import gzip

import pyarrow as pa
import pytest

from ope_beam import Config, InputError, InvalidEpisodes, evaluate, load
from ope_beam.io.files import read_piece
from ope_beam.io.formats import streams
from ope_beam.io.formats.base import Piece, ReadSettings
from tests.log_files import write
from tests.samples import assert_same_results, ragged_log

CLEAN = """episode_id,step,reward,behavior_prob,target_prob,done,country
007,0,1234.5,0.5,0.25,false,NA
007,1,-2.5,0.25,0.5,true,NA
7,0,3,0.5,0.75,true,01
"""
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
TABLE = {
    "episode_id": ["007", "007", "7"],
    "step": [0, 1, 0],
    "reward": [1234.5, -2.5, 3],
    "behavior_prob": [0.5, 0.25, 0.5],
    "target_prob": [0.25, 0.5, 0.75],
    "country": ["NA", "NA", "01"],
}
SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "no last line end": CLEAN.strip(),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "percent": CLEAN.replace("0.25", "25%"),
    "titles": "sep=;\nWeekly export;;;;;;\nMade by;Ann\n\n" + EUROPEAN,
    "header spelling": CLEAN.replace("episode_id,step", " Episode ID ,STEP"),
    "blank rows": CLEAN.replace("\n7,", "\n\n,,,,,,\n  \n7,") + ",,,,,,",
    "spaces": CLEAN.replace(",", " , "),
    "flags": CLEAN.replace("false", "No").replace("true", "1.0"),
    "unnamed index": "".join(f"{index or ''},{line}" for index, line in enumerate(CLEAN.splitlines(True))),
    "joined files": CLEAN.replace("\n7,", "\n" + CLEAN.partition("\n")[0] + "\n7,"),
}
REFUSED = {
    "cut in a row": (CLEAN[:-12], "row of 5 values under a header of 7"),
    "cut in a quote": (CLEAN[:-3] + '"0', "never closed"),
    "quote swallows rows": (CLEAN.replace("false,NA", 'false,"NA'), "never closed"),
    "two decimal marks": (EUROPEAN.replace("0,75", "0.75"), "'target_prob' holds '0.75'"),
    "unit": (CLEAN.replace("-2.5", "$2.5"), r"'reward' holds '\$2.5'"),
    "repeated name": (CLEAN.replace("done", "reward"), "several columns"),
    "header sorted down": ("1,0,1,1,1,true,fr\n" + CLEAN, "line 1 looks like data"),
    "no header": (CLEAN.partition("\n")[2], "no column for the role"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_clean_result(saved, name):
    config = Config(segments=["country"])
    assert_same_results(evaluate(saved(SAME[name]), config), evaluate(TABLE, config))


@pytest.mark.parametrize("name", REFUSED)
def test_a_message_that_names_the_cause(saved, name):
    text, message = REFUSED[name]
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        evaluate(saved(text))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("column", ["country", "Größe"])
def test_another_encoding_is_read_once_it_is_named(saved, cli, tmp_path, encoding, column):
    text = CLEAN.replace("NA", "Köln €").replace("country", column).replace("\n", "\r\n")
    command = ["evaluate", saved(text, encoding), "--output", tmp_path / "out", "--segment", column]
    status, printed = cli(*command)
    assert (status, "--encoding" in printed) == (2, True)
    assert cli(*command, "--encoding", encoding)[0] == 0
    assert_same_results(load(tmp_path / "out"), evaluate(saved(text), Config(segments=[column])))


@pytest.mark.parametrize("ending", ["csv", "jsonl", "csv.gz"])
def test_a_large_file_in_utf_16_is_not_cut_within_a_character(tmp_path, monkeypatch, ending):
    monkeypatch.setattr("ope_beam.io.listing.BATCH_ROWS", 160)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 3001)
    log = ragged_log()
    data = write(log, tmp_path / f"log.{ending.removesuffix('.gz')}").read_text().encode("utf-16")
    (tmp_path / f"log.{ending}").write_bytes(gzip.compress(data) if ending.endswith("gz") else data)
    assert_same_results(evaluate(tmp_path / f"log.{ending}", Config(encoding="utf-16")), evaluate(log))


@pytest.mark.parametrize("encoding", ["utf-16", "ascii", "klingon", "zip", ""])
def test_a_wrong_encoding_is_refused(saved, encoding):
    with pytest.raises(InputError, match="`encoding`"):
        evaluate(saved(CLEAN.replace("NA", "Köln")), Config(encoding=encoding))


def test_a_row_with_only_unread_values_is_not_blank(saved):
    with pytest.raises(InvalidEpisodes):
        evaluate(saved(CLEAN + "\n\n,,,,,,fr\n"))


def test_a_policy_table_is_read_alike(saved):
    log = TABLE | {"action": [0, 1, 0]}
    table = {"country": ["NA", "NA", "01"], "action": [0, 1, 0], "prob": [0.25, 0.75, 1]}
    path = saved("\ufeffNew policy;;\nCountry;Action;Prob\nNA;0;0,25\nNA;1;75 %\n;;\n01;0;1\n")
    assert_same_results(evaluate(log, Config(policies={"new": path})), evaluate(log, Config(policies={"new": table})))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_the_encoding_holds_for_policy_tables(saved, encoding):
    log, table = TABLE | {"action": ["é", "b", "é"]}, {"action": ["é", "b"], "prob": [0.25, 0.75]}
    policies = {"new": saved("action,prob\né,0.25\nb,0.75\n", encoding)}
    with pytest.raises(InputError, match="`encoding`"):
        evaluate(log, Config(policies=policies))
    result = evaluate(log, Config(policies=policies, encoding=encoding))
    assert_same_results(result, evaluate(log, Config(policies={"new": table})))


@pytest.mark.parametrize("typed", ["Mail", "mail.", "\uff4dail"])
def test_a_mistyped_action_in_a_policy_table_is_refused(saved, cli, tmp_path, typed):
    log = write(pa.table(TABLE | {"action": ["mail", "hold", "mail"]}), tmp_path / "log.parquet")
    policy = saved(f"country,action,prob\nNA,{typed},0.5\nNA,hold,0.5\n01,mail,1\n", name="policy.csv")
    with pytest.raises(InputError, match="but the log has 'mail'"):
        evaluate(log, Config(policies={"new": policy}))
    for command in ("check", "evaluate"):
        status, printed = cli(command, log, "--policy", f"new={policy}", "--output", tmp_path / "out")
        assert (status, "Spell them alike" in printed) == (2, True)


def test_line_breaks_in_values_survive_blocks_and_never_mislead_a_part(saved, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 64)
    text = "id,note\n" + '1,"a\n2,b\nc"\n' * 40
    path, wanted = saved(text), lambda names: {"id": "id", "note": "label"}
    tables = read_piece(Piece(path, len(text)), ReadSettings(), wanted)
    assert [note for table in tables for note in table["note"].to_pylist()] == ["a\n2,b\nc"] * 40
    with pytest.raises(InputError, match="whole_files=True"):
        list(read_piece(Piece(path, len(text), 0, 5), ReadSettings(), wanted))
