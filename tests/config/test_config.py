"""`Config` as a caller, an editor and `help()` see it."""

import dataclasses
import inspect
import typing

import pytest

from ope_beam import Config, InputError, evaluate
from ope_beam.config.execution import ExecutionOptions
from tests.log_files import decisions
from tests.samples import assert_same_results

LOG = decisions(4)
BANDIT = Config(bandit=True)


def test_a_dict_is_taken_as_settings():
    assert_same_results(evaluate(LOG, {"bandit": True}), evaluate(LOG, BANDIT))
    for config, message in (({"bandits": True}, "Did you mean bandit"), ("ope.yaml", "config cannot be a str")):
        with pytest.raises(InputError, match=message):
            evaluate(LOG, config)


def test_a_dict_of_settings_may_hold_policies():
    log = decisions(300, action="mail")
    assert evaluate(log, {"bandit": True, "policies": {"p": "uniform:mail"}}).run["counts"]["used"] == 300
    with pytest.raises(InputError, match="Config, or a dict"):
        evaluate(log, "settings.yaml")


def test_help_shows_each_setting_with_its_type_and_default():
    assert "<factory>" not in str(inspect.signature(Config))
    for field in dataclasses.fields(Config):
        assert typing.Any not in (field.type, *typing.get_args(field.type)), field.name
        assert f"  {field.name}: " in Config.__doc__


def test_configs_share_no_default():
    Config().columns["reward"] = "revenue"
    assert Config().columns == {}


def test_execution_settings_never_keep_runs_from_merging():
    assert not any(field.metadata["affects_sums"] for field in dataclasses.fields(ExecutionOptions))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"threads": 0}, "`threads` cannot be 0"), ({"date_order": "dmy", "time_format": "%d/%m/%Y"}, "not both")],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Config(**settings)
