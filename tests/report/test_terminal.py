"""What the terminal shows."""

from ope_beam import Config, evaluate
from tests.estimation.logs import shop_log
from tests.samples import changed


def test_the_terminal_leads_with_the_decision_and_keeps_text_as_text():
    log = changed(shop_log(), shop="\x1b[2J\nx")
    text = repr(evaluate(log, Config(bandit=True, rewards=["revenue"], segments=["shop"])))
    assert text.startswith("target on revenue: better: +")
    assert "\x1b" not in text
    assert r"shop=\x1b[2J\nx" in text
