"""A policy's action that was typed slightly otherwise than the log's, and would silently earn nothing."""

import unicodedata

from ope_beam.errors import InputError
from ope_beam.tally import Tally


def refuse_mistyped_actions(tally: Tally) -> None:
    """Among many short ids, a few are alike by chance. So it is a slip only if it explains every unlogged action."""
    for policy, names in tally.actions.items():
        logged = [*names.logged, *names.unknown]
        never_logged = sorted(set(names.listed) - set(logged))
        by_loose_spelling = {_loosely(action): action for action in logged}
        if never_logged and all(_loosely(action) in by_loose_spelling for action in never_logged):
            action = never_logged[0]
            raise InputError(
                f"The policy {policy!r} has the action {action!r}, which the log never shows, but the log has "
                f"{by_loose_spelling[_loosely(action)]!r}. Spell them alike; if they do differ, rename one."
            )


def _loosely(action: str) -> str:
    return unicodedata.normalize("NFKC", action).casefold().strip().rstrip(".")
