"""Settings from a YAML file."""

import pytest

from ope_beam import Config, InputError


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "config.yaml").write_bytes(text.encode())
        return tmp_path / "config.yaml"

    return save


def test_a_config_file_as_editors_save_it(saved):
    path = saved("\ufeffhorizon: 010\r\nsegments: [007]\r\ndiscount: .9\r\n")
    assert Config.from_file(path) == Config(horizon=10, segments=["007"], discount=0.9)
    with pytest.raises(InputError, match="no settings"):
        Config.from_file(saved(""))
    for text in ("as_of: 2026-02-30", "where: " + "[" * 5000):
        with pytest.raises(InputError, match=r"config\.yaml"):
            Config.from_file(saved(text))


def test_overrides_replace_values_and_add_to_mappings(saved):
    path = saved("horizon: 5\nsegments: [a]\ncolumns: {reward: r}\n")
    config = Config.from_file(path, {"segments": ["b"], "columns": {"step": "t"}})
    assert config == Config(horizon=5, segments=["b"], columns={"reward": "r", "step": "t"})
