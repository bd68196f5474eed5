"""Fitted Q evaluation by d3rlpy, for `benchmarks.cartpole`. It runs in an environment of its own, with PyTorch.

Usage: python d3rlpy_fqe.py LOG.npz NOISE DISCOUNT UPDATES...

After each number of gradient updates it prints the estimate and the CPU seconds so far, as a line of JSON. The settings
are d3rlpy's defaults, with standardized observations.
"""

import contextlib
import json
import sys
import time
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch


def main():
    log, noise, discount = np.load(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])
    torch.set_num_threads(1)
    d3rlpy.seed(0)
    observations = log["observation"]
    scaler = d3rlpy.preprocessing.StandardObservationScaler(observations.mean(axis=0), observations.std(axis=0))

    def right(raw):
        return np.where(raw[:, 2] + 0.5 * raw[:, 3] > 0, 1 - noise / 2, noise / 2)

    def drawn(scaled):
        """FQE asks for one next action. Drawing it makes the target of its regression right on average."""
        return torch.bernoulli(torch.from_numpy(right(scaler.reverse_transform(scaled).numpy()))).long()

    start = time.process_time()
    ends = {"terminals": log["done"], "timeouts": log["truncated"] & ~log["done"]}
    dataset = d3rlpy.dataset.MDPDataset(observations, log["action"], log["reward"], **ends)
    target = SimpleNamespace(impl=SimpleNamespace(predict_best_action=drawn))
    fqe = d3rlpy.ope.DiscreteFQE(target, d3rlpy.ope.FQEConfig(gamma=discount, observation_scaler=scaler))
    fqe.build_with_dataset(dataset)
    firsts = observations[log["step"] == 0]
    for updates in map(int, sys.argv[4:]):
        while fqe.grad_step < updates:
            fqe.update(dataset.sample_transition_batch(fqe.batch_size))
        left_q, right_q = (fqe.predict_value(firsts, np.full(len(firsts), action)) for action in (0, 1))
        value = float(np.mean(left_q + right(firsts) * (right_q - left_q)))
        yield {"updates": updates, "value": value, "seconds": time.process_time() - start}


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):  # d3rlpy logs there
        for line in main():
            print(json.dumps(line), file=sys.__stdout__, flush=True)
