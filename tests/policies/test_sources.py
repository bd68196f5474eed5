"""What --policy may name, and how module:function is imported."""

import sys

import pytest

from ope_beam import InputError
from tests.log_files import write
from tests.policies.test_output import LOG, value


@pytest.mark.parametrize(
    "source",
    [
        *("", "''", "[]", "{}", "3", "true", "[a, b]", "{uniform: 3}", "[epsilon, 0.1]", "[epsilon, 0.1, null]"),
        *("[epsilon, null, 'uniform:2']", "'uniform:'", "'column:'", "'epsilon:0.1'", "'epsilon:0.1:'", "'uniform:a,'"),
    ],
)
def test_a_policy_without_a_usable_source_is_refused(cli, tmp_path, source):
    (tmp_path / "ope.yaml").write_text(f"policies: {{p: {source}}}\n")
    log = write(LOG, tmp_path / "log.parquet")
    status, text = cli("evaluate", log, "--bandit", "--config", tmp_path / "ope.yaml", "--output", tmp_path / "out")
    assert (status, "policy 'p'" in text or "empty entry" in text) == (2, True), text


def test_a_module_that_fails_to_import_is_refused(tmp_path, monkeypatch):
    (tmp_path / "broken_policy.py").write_text("weights = 1 / 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="Cannot load broken_policy:policy: ZeroDivisionError"):
        value("broken_policy:policy")


LAZY_POLICY = """
def policy(batch):
    from {name}_chances import MAIL
    return dict(mail=MAIL, hold=1 - MAIL)
"""


@pytest.mark.parametrize(("name", "rule"), [("alone", ""), ("explored", "epsilon:0:")])
def test_a_module_in_the_current_folder_finds_its_neighbours_and_leaves_no_trace(tmp_path, monkeypatch, name, rule):
    (tmp_path / f"{name}.py").write_text(LAZY_POLICY.format(name=name))
    (tmp_path / f"{name}_chances.py").write_text("MAIL = 0.75")
    monkeypatch.chdir(tmp_path)
    search_path = [folder for folder in sys.path if folder]  # an empty entry stands for the current folder
    monkeypatch.setattr(sys, "path", list(search_path))
    assert value(f"{rule}{name}:policy") == pytest.approx(0.75 * 0.6 + 0.25 * 0.2)
    assert sys.path == search_path


def test_a_module_may_have_the_name_of_a_rule_for_scores(tmp_path, monkeypatch):
    (tmp_path / "greedy.py").write_text("def policy(batch):\n    return dict(mail=1, hold=0)\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert value("greedy:policy") == pytest.approx(0.6)
    del sys.modules["greedy"]
