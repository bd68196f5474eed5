"""A worked example: treatment policies for sepsis, judged from simulated ICU stays.

ICU-Sepsis (Choudhary, Gupta and Thomas 2024) is a process with 716 states and 25 treatments, estimated from real
ICU records. The reward is 1 for survival. Its dynamics are known, so each estimate can be set beside the truth.

    pip install --no-deps icu-sepsis
    python pipelines/icu_sepsis.py --output out/sepsis
"""

import argparse
import importlib.metadata
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ope_beam
from ope_beam.simulation import Process, policy_table, toward

EPISODES = 30_000
TREATMENTS = 25
PATIENT_STATES = 713  # the other three are death, survival and the end


def sepsis() -> tuple[Process, np.ndarray]:
    """The process, and the clinicians' policy."""
    path = importlib.metadata.distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    data = np.load(str(path))
    alive = slice(PATIENT_STATES)
    moves = data["tx_mat"][alive]
    mean_rewards = (moves * data["r_mat"][alive]).sum(axis=2)
    process = Process(start=data["d_0"][alive], moves=moves[:, :, alive], rewards=mean_rewards, at_end=True)
    return process, data["expert_policy"][alive]


def improved(process: Process, clinicians: np.ndarray, share: float = 0.4) -> np.ndarray:
    """Moves a share of probability to the best of the treatments that clinicians give at least 5% of the time."""
    q = process.q(clinicians)[0]
    scores = np.where(clinicians >= 0.05, q, -np.inf)
    return toward(clinicians, scores, share)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    output = parser.parse_args().output
    process, clinicians = sepsis()
    policies = {"improved": improved(process, clinicians), "uniform": np.full(clinicians.shape, 1 / TREATMENTS)}
    output.mkdir(parents=True, exist_ok=True)
    stays = process.log(np.random.default_rng(0), clinicians, EPISODES)
    pq.write_table(pa.table(stays), output / "stays.parquet")

    config = ope_beam.Config(
        policies={name: policy_table(policy) for name, policy in policies.items()},
        behavior_table=policy_table(clinicians),
        fit=["q", "ratio"],
    )
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ope_beam.EvaluateLog(output / "stays.parquet", output / "run", config, overwrite=True)
    print(ope_beam.load(output / "run"))
    for name, policy in {"clinicians": clinicians, **policies}.items():
        print(f"True value of {name}: {process.value(policy):.4f}")


if __name__ == "__main__":
    main()
