"""JSON Lines and Avro: fields that change their type, come late, or are nested without end."""

import json

import fastavro
import pytest

from ope_beam import Config, InputError, evaluate
from ope_beam.io.formats import streams
from tests.log_files import json_lines
from tests.samples import assert_same_results, estimate


def test_json_fields_may_change_type_after_the_first_lines(tmp_path):
    rows = [{"episode_id": i, "step": 0, "reward": 1, "behavior_prob": 1, "target_prob": 1} for i in range(1500)]
    rows += [rows[7] | {"episode_id": "7", "step": "1", "reward": 0.5}, rows[0] | {"episode_id": "007", "x": [{}]}]
    assert estimate(evaluate(json_lines(tmp_path / "log.jsonl", rows)), "logged")["value"] == pytest.approx(
        1501.5 / 1501
    )


def bandit_rows(count=2100):
    return [{"reward": index % 3, "behavior_prob": 0.5, "target_prob": 0.25} for index in range(count)]


@pytest.mark.parametrize("unused", [{}, {"note": {"a": 1}}, {"score": float("nan")}], ids=["narrow", "wide", "nan"])
@pytest.mark.parametrize("late", [{"q": 1, "v": 1}, {"q": 1}, {"target_prob_b": 0.5}, {"User ID": 7}, {"done": True}])
def test_a_field_with_a_role_is_never_ignored_for_coming_late(tmp_path, monkeypatch, late, unused):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 20_000)
    rows = [row | unused | {"episode_id": index, "step": 0} for index, row in enumerate(bandit_rows())]
    rows[2000:] = [row | late for row in rows[2000:]]
    with pytest.raises(InputError, match=f"log.jsonl: the field '{next(iter(late))}'.* first record too"):
        evaluate(json_lines(tmp_path / "log.jsonl", rows))


def test_the_remedies_for_a_late_field_work(tmp_path):
    rows = bandit_rows()
    rows[2000:] = [row | {"user_id": 7, "shop": "a"} for row in rows[2000:]]
    path, config = json_lines(tmp_path / "log.jsonl", rows), Config(bandit=True, segments=["shop"])
    ignoring = Config(bandit=True, columns={"user_id": ""})
    assert_same_results(evaluate(path, ignoring), evaluate(bandit_rows(), ignoring))
    with pytest.raises(InputError, match="first show late"):
        evaluate(path, config)
    rows[0] |= {"user_id": None, "shop": None}
    result = evaluate(json_lines(path, rows), config)
    assert result.run["config"]["cluster"] == "user_id"
    assert estimate(result, "logged", segment="shop", segment_value="a")["episodes"] == 100


@pytest.mark.parametrize("ending", ["jsonl", "avro"])
def test_a_late_policy_under_a_wildcard_is_refused(tmp_path, ending):
    rows = [{"reward": 1.0, "behavior_prob": 0.5, "probs": {"a": 0.5}} for _ in range(2100)]
    rows[-1]["probs"] = {"a": 0.5, "b": 0.5}
    path = json_lines(tmp_path / f"log.{ending}", rows)
    if ending == "avro":
        kinds = {"reward": "double", "behavior_prob": "double", "probs": {"type": "map", "values": "double"}}
        write_avro(path, kinds, rows)
    with pytest.raises(InputError, match=r"the field 'probs\.b'"):
        evaluate(path, Config(bandit=True, columns={"target_prob_*": "probs.*"}))


def write_avro(path, kinds, rows, codec="null"):
    schema = {"type": "record", "name": "row", "fields": [{"name": name, "type": kinds[name]} for name in kinds]}
    with open(path, "wb") as file:
        fastavro.writer(file, schema, rows, codec=codec)


@pytest.mark.parametrize("codec", ["zstandard", "snappy", "bzip2", "xz", "lz4"])
def test_avro_blocks_in_every_codec(tmp_path, codec):
    rows, config = bandit_rows(50), Config(bandit=True)
    write_avro(tmp_path / "log.avro", dict.fromkeys(rows[0], "double"), rows, codec)
    assert_same_results(evaluate(tmp_path / "log.avro", config), evaluate(rows, config))


def damaged_avro(path, codec, damage):
    """`damage` changes the bytes of the file's one block: its count of records, its size and its data."""
    rows = bandit_rows(50)
    write_avro(path, dict.fromkeys(rows[0], "double"), rows, codec)
    data = path.read_bytes()
    sync_marker = data[-16:]
    header, block, _ = data.split(sync_marker)
    path.write_bytes(header + sync_marker + damage(block) + sync_marker)
    return path


@pytest.mark.parametrize("codec", ["null", "deflate", "zstandard", "snappy", "bzip2", "xz", "lz4"])
@pytest.mark.parametrize(
    "damage",
    [lambda block: bytes([block[0] - 2]) + block[1:], lambda block: block[:1] + b"\x10" + b"\x7f" * 8],
    ids=["a record too few is counted", "the data is overwritten"],
)
def test_a_damaged_avro_block_is_refused(tmp_path, codec, damage):
    with pytest.raises(InputError, match=r"log\.avro as Avro.*export it again"):
        evaluate(damaged_avro(tmp_path / "log.avro", codec, damage), Config(bandit=True))


def test_a_damaged_avro_schema_is_refused(tmp_path):
    path = tmp_path / "log.avro"
    write_avro(path, {"reward": "double"}, [{"reward": 1}])
    path.write_bytes(path.read_bytes().replace(b'"type"', b'"tape"'))
    with pytest.raises(InputError, match=r"log\.avro as Avro"):
        evaluate(path, Config(bandit=True))


@pytest.mark.parametrize("before", [0, 2100])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"x":', "}")])
def test_json_that_is_nested_without_end_is_refused(tmp_path, before, opening, closing):
    path = json_lines(tmp_path / "log.jsonl", bandit_rows(before))

    def nested(depth):
        deep = f'{{"reward": 1, "behavior_prob": 1, "target_prob": 1, "x": {opening * depth}1{closing * depth}}}\n'
        (tmp_path / "deep.jsonl").write_text(path.read_text() + deep)
        return tmp_path / "deep.jsonl"

    assert evaluate(nested(500), Config(bandit=True)).run["counts"]["used"] == before + 1
    with pytest.raises(InputError, match=r"deep\.jsonl.*nested too deeply"):
        evaluate(nested(100_000), Config(bandit=True))


def test_a_json_array_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "log.json").write_text(json.dumps(bandit_rows(3)))
    with pytest.raises(InputError, match="jq -c"):
        evaluate(tmp_path / "log.json")
