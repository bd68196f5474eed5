"""Off-policy evaluation on Apache Beam: from the logs of one policy, what another would have earned.

`evaluate(log, config)` gives a `Result`. `load`, `merge` and `gate` work on stored results. `EvaluatePolicies` and
the other transforms do the same inside a Beam pipeline.
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each loads on first use, so only the transforms import Beam.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
