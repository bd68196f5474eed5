"""A worker's error is recovered from what a remote runner hands back."""

import pytest

from ope_beam import InputError, InvalidEpisodes
from ope_beam.cli.worker_errors import mendable_message

MESSAGE = "3 of 9 episodes are invalid.\n  3: a step is missing"


def from_a_cluster(last_line):
    return RuntimeError(
        f"Pipeline failed in state FAILED: Traceback (most recent call last):\n  File ...\n{last_line}\n\n"
        "During handling of the above exception, another exception occurred:\n\n"
        f"Traceback (most recent call last):\n  File ...\n{last_line} [while running 'Publish']\n"
    )


@pytest.mark.parametrize("kind", [InputError, InvalidEpisodes])
def test_our_own_errors_come_back_whole(kind):
    assert mendable_message(from_a_cluster(f"{kind.__module__}.{kind.__name__}: {MESSAGE}")) == MESSAGE


def test_a_full_disk_can_be_mended_and_a_bug_cannot():
    assert mendable_message(from_a_cluster("OSError: [Errno 28] No space")) == "[Errno 28] No space"
    assert mendable_message(from_a_cluster("KeyError: 'OSError: no'")) is None
