"""A deterministic policy over continuous actions, smoothed by a kernel (Kallus and Zhou 2018).

The policy would take the action t that a column of the log names. The logger never takes exactly that one, so nearby
actions stand in for it. With the bandwidth h, the policy's density at the logged action a is K((a - t) / h) / h.
"""

import math
import re

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats
from ope_beam.errors import InputError
from ope_beam.policies.distributions import Distribution
from ope_beam.policies.fingerprints import Fingerprint
from ope_beam.policies.policy import Policy

# log K(x), by the kernel's name
_LOG_KERNELS = {
    "gaussian": lambda x: -(x**2) / 2 - math.log(2 * math.pi) / 2,
    "epanechnikov": lambda x: np.log(0.75 * np.maximum(1 - x**2, 0)),
}
_RULE = re.compile(
    rf"kernel:(?P<column>[^:]+):(?P<bandwidth>\d*\.?\d+(?:e-?\d+)?)(?::(?P<kernel>{'|'.join(_LOG_KERNELS)}))?"
)


class KernelPolicy(Policy):
    input_kind = "number"

    def __init__(self, rule: str) -> None:
        match = _RULE.fullmatch(rule)
        if not match or float(match["bandwidth"]) == 0:
            raise InputError(f"Cannot read {rule!r}. Write kernel:COLUMN:BANDWIDTH, and optionally :epanechnikov.")
        self.rule = rule
        self.columns: list[str] = [match["column"]]
        self.bandwidth = float(match["bandwidth"])
        self.kernel = match["kernel"] or "gaussian"
        self.fingerprint = Fingerprint(rule)

    def log_density(self, distance: Floats) -> Floats:
        """`distance` is a - t."""
        return _LOG_KERNELS[self.kernel](distance / self.bandwidth) - math.log(self.bandwidth)

    def choose(self, batch: pa.Table, source: str) -> Distribution:
        raise InputError(f"{self.rule} has no list of actions, so it cannot be mixed with another policy.")
