"""The definition of a ratio metric, as --ratio gives it."""

from typing import NamedTuple, Self

from ope_beam.config.options import require

STEPS = "steps"  # as a ratio's bottom: a reward of 1 at every step


class RatioMetric(NamedTuple):
    """The value of the column `top` over that of `bottom`."""

    top: str
    bottom: str
    is_cost: bool

    @classmethod
    def parse(cls, name: str, text: str) -> Self:
        parts = [part.strip() for part in without_direction(text).split("/")]
        require(
            name.strip() and len(parts) == 2 and all(parts),
            f"Cannot read --ratio {f'{name}={text}'!r}. Write it like aov=revenue/orders, with ':min' after a cost.",
        )
        top, bottom = parts
        require(top != bottom, f"The ratio {name!r} divides {top!r} by itself.")
        return cls(top, bottom, text.endswith(":min"))


def without_direction(metric: str) -> str:
    return metric.removesuffix(":min").removesuffix(":max")
