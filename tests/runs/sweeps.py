"""A shop that tries 30 ways to hand out discounts."""

import re

import numpy as np

SETTINGS = {"bandit": True, "rewards": ["revenue", "orders", "complaints:min"], "segments": ["country"]}
COUNTRIES = re.findall(r"\w+", "AU BR CA CH DE ES FR GB ID IN IT JP KR MX NL PL SE TR US ZA")
HARMED = "JP"


def discount_log(rows=60_000, seed=0):
    """A coin gave the discounts. They pay where the score is above 0, but in one country they never do.

    Each policy gives one where the score passes its threshold, softened by its temperature.
    """
    rng = np.random.default_rng(seed)
    score, given, country = rng.normal(size=rows), rng.random(rows) < 0.5, rng.choice(COUNTRIES, rows)
    effect = np.where(country == HARMED, -0.6 * (score > 0), 0.3 * np.tanh(score))
    orders = rng.random(rows) < 0.4 * (1 + given * effect)
    log = {"country": country, "orders": orders * 1.0, "revenue": orders * rng.gamma(8, 5, rows)}
    log |= {"complaints": (rng.random(rows) < 0.2 + 0.04 * given) * 1.0, "behavior_prob": np.full(rows, 0.5)}
    for threshold in np.linspace(-2, 2.5, 10):
        for temperature in (0.1, 0.5, 2.0):
            gives = 1 / (1 + np.exp((threshold - score) / temperature))
            log[f"target_prob_cut{threshold:+.1f}_t{temperature}"] = np.where(given, gives, 1 - gives)
    return log
