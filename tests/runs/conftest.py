import pytest

import ope_beam
from tests.samples import changed, ragged_log


@pytest.fixture(scope="module")
def results():
    """Two results with different tables and rejects, so that a mixture shows."""
    log = changed(ragged_log(episodes=30), state=1)
    log = changed(log, reward=[None, *log["reward"].to_pylist()[1:]])
    with pytest.warns(match="invalid"):
        return [
            ope_beam.evaluate(log, ope_beam.Config(max_invalid_fraction=0.5, **settings))
            for settings in ({"discount": 0.5}, {"state_values": True})
        ]
