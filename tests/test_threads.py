"""`threads` sets how many threads of `evaluate()` call a policy."""

import os
import threading
import time

import numpy as np
import pytest

from ope_beam import Config, evaluate
from tests.samples import changed, ragged_log

LOG = changed(ragged_log(), action=0)


def threads_that_call_a_policy(threads, monkeypatch):
    monkeypatch.setattr("ope_beam.in_memory._SLICE_ROWS", 100)
    callers = set()

    def policy(batch):
        callers.add(threading.get_ident())
        time.sleep(0.05)  # so that no thread is free for the next batch
        return np.ones((batch.num_rows, 1))

    policy.version = "1"
    evaluate(LOG, Config(policies={"new": policy}, threads=threads))
    return callers


def test_one_thread_is_the_callers_own(monkeypatch):
    assert threads_that_call_a_policy(1, monkeypatch) == {threading.get_ident()}


@pytest.mark.parametrize(("threads", "expected"), [(2, 2), (5, 5), (None, 3)])
def test_the_default_is_a_thread_per_usable_core(threads, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1, 2}, raising=False)
    assert len(threads_that_call_a_policy(threads, monkeypatch)) == expected
