"""The run in this folder has stored this policy by its fingerprint, so it must not change."""

PROBS = [[0.35, 0.65], [0.65, 0.35]]


def new(batch):
    return [PROBS[int(state)] for state in batch["state"].to_pylist()]
