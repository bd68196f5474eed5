"""One result from several runs, without reading their logs again."""

import os
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.config import Config
from ope_beam.errors import InputError, listing
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.report.excerpt import where
from ope_beam.runs.double_counting import Contents, require_apart
from ope_beam.runs.left_out import Offer, Omission, as_record, missing_periods, omissions
from ope_beam.runs.loading import load
from ope_beam.runs.missing import find_missing_runs
from ope_beam.runs.record import Member
from ope_beam.runs.result import FORMAT_VERSION, Result
from ope_beam.runs.schemas import SCHEMAS
from ope_beam.runs.shared_settings import RunSettings, renamed_columns, require_alike, shared_config
from ope_beam.runs.shared_sums import RunSums, merged_in_common
from ope_beam.runs.tables import tables_of
from ope_beam.tally.facts import FactTopic
from ope_beam.tally.session_edges import require_unsplit

Run = str | os.PathLike[str] | Result


def merge(runs: Run | Sequence[Run], skip_missing: bool = False) -> Result:
    """Combines runs over different episodes, such as a week of nightly runs, from their stored sums alone.

    The result equals that of one run over all their episodes. Fitted models are the exception: each run's episodes
    keep the scores of that run's own models.

    It has the policies, metrics, segment columns and estimators that all runs have. Its warnings name the others, and
    any day that is missing between the runs' `starts_in` periods.

    Args:
        runs: Run folders, or results. They must agree in the other settings that shape the sums, such as the discount.
            Those that do not, such as the confidence level, come from the first.
        skip_missing: Whether to skip, with a warning, a directory that does not exist or whose evaluation failed. A
            run that is damaged or cannot be accessed is still an error, and so is a list in which no run exists.

    Returns:
        The merged result. Its `trend` table has each run's own headline.

    Raises:
        InputError: If the runs differ in a setting, share no policy or metric, or hold some of the same episodes.

    Example:
        >>> import ope_beam
        >>> def day(rewards):
        ...     return [{"reward": r, "behavior_prob": 0.5, "target_prob": 0.5} for r in rewards]
        >>> config = ope_beam.Config(bandit=True)
        >>> week = ope_beam.merge([ope_beam.evaluate(day([0, 1]), config), ope_beam.evaluate(day([1, 1]), config)])
        >>> week.summary["value"].to_pylist()
        [0.75]
    """
    sources = [runs] if isinstance(runs, str | os.PathLike | Result) else list(runs)
    if not sources:
        raise InputError("There is no run to merge.")
    directories = [os.fspath(source) for source in sources if not isinstance(source, Result)]
    missing_runs = find_missing_runs(directories) if skip_missing else {}
    total: RunSums | None = None
    settings: list[RunSettings] = []
    inputs: list[Contents] = []
    offers: list[Offer] = []
    trends = []
    for number, source in enumerate(sources, 1):  # one at a time, so that memory holds only the total and one run
        name = f"result {number}" if isinstance(source, Result) else os.fspath(source)
        if name in missing_runs:
            continue
        result = source if isinstance(source, Result) else load(source)
        run = RunSums(name, Config.from_dict(result.run["config"]), result.sums)
        settings.append(RunSettings(name, run.config))
        require_alike(settings[0], settings[-1])
        inputs.append(Contents.of(result, name))
        offers.append(Offer.of(result, name))
        trends.append(_trend(result))
        total = _added(total, run) if total else _alone(run)
    if not total:
        raise InputError(f"None of the runs exists: {listing(missing_runs)}. Check the paths, or evaluate the logs.")
    require_apart(inputs)
    _require_same_clusters(total.sums, inputs)
    require_unsplit(total.sums.tally.session_edges)

    merged = Result.of(total.sums, total.config, [contents.name for contents in inputs])
    left_out = omissions(offers, Offer.of(merged, "the merge"), missing_runs)
    _require_primaries(settings, left_out)
    members = [member for contents in inputs for member in contents.members]
    merged.run["members"] = members
    merged.run["left_out"] = as_record(left_out)
    merged.run["warnings"] += [*map(str, left_out), *missing_periods(members), *renamed_columns(settings)]
    merged.run["assumptions"] += _assumptions(total.config, members)
    merged.tables["trend"] = _shared_rows(pa.concat_tables(trends), total).sort_by("start")
    return merged


def _alone(run: RunSums) -> RunSums:
    config = shared_config(run.config, RunSettings(run.name, run.config), set(run.sums.policies))
    return RunSums(run.name, config, Sums.merged([run.sums]))


def _added(total: RunSums, run: RunSums) -> RunSums:
    """The total keeps the name of its first run, which has all that it has."""
    policies = set(total.sums.policies) & set(run.sums.policies)
    if not policies:
        raise InputError(
            f"The runs share no policy: {run.name} has {listing(run.sums.policies)}, and those before it "
            f"{listing(total.sums.policies)}. Merge runs that have a policy with the same name."
        )
    config = shared_config(total.config, RunSettings(run.name, run.config), policies)
    return RunSums(total.name, config, merged_in_common(total, run, config, policies))


def _require_same_clusters(total: Sums, inputs: list[Contents]) -> None:
    """A cluster with two hashes would pass for two, and the error would come out too small."""
    earlier = [contents.name for contents in inputs if contents.has_format_version_1]
    if earlier and any(fact.topic is FactTopic.CLUSTER_SPELLING for fact in total.tally.facts):
        raise InputError(
            "The log spells its clusters' ids in a way that is now made plain, such as 7.0 for 7. The release that "
            f"wrote {listing(earlier)} did not do that, so one cluster would pass for two. Evaluate that log again."
        )


def _require_primaries(settings: list[RunSettings], left_out: list[Omission]) -> None:
    for omission in left_out:
        if omission.kind == "estimator" and any(run.config.primary == omission.name for run in settings):
            raise InputError(
                f"These runs hold different estimators, and {omission.name} is a headline: {omission.reason}. "
                "Give each run the same --estimator and --primary."
            )


def _assumptions(config: Config, members: list[Member]) -> Iterator[str]:
    if not config.bandit and not all(member["starts_in"] for member in members):
        yield "Runs without --starts-in were merged: no episode may have rows in two of them."
    if config.fit:
        yield "Each merged run was scored by its own fitted models; nothing was refitted."


def _trend(result: Result) -> pa.Table:
    if "trend" in result.tables:
        return result.trend
    run, estimates = result.run, result.estimates
    if run["format_version"] < FORMAT_VERSION:  # its stored verdicts follow an earlier rule
        estimates = tables_of(result.sums, Config.from_dict(run["config"]))["estimates"]
    rows = where(estimates, segment=None, headline=True).to_pylist()
    starts_in = run["config"]["starts_in"]
    about = {"run": run["id"], "start": starts_in[0] if starts_in else run["created"]}
    return pa.Table.from_pylist([row | about for row in rows], SCHEMAS["trend"])


def _shared_rows(trend: pa.Table, total: RunSums) -> pa.Table:
    return trend.filter(pc.field("policy").isin(total.sums.policies) & pc.field("metric").isin(total.config.metrics))
