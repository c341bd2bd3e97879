"""The mean and standard deviation of metrics over seeds."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

from rcod_data.evaluation.metrics import (
    METRICS,
    ClassAgnosticMetrics,
    CocoMetrics,
    EvaluationResult,
)

_AVERAGED_FIELDS = tuple(field.name for field in fields(ClassAgnosticMetrics))


@dataclass(frozen=True, kw_only=True)
class MultiSeedEvaluationResult(EvaluationResult):
    """Every metric is the mean over the seeds. Counts and `analysis` are the first seed's."""

    std: CocoMetrics | None  # the sample standard deviation; None with one seed
    per_seed: tuple[CocoMetrics, ...]


def average_seeds(evaluations: Sequence[EvaluationResult]) -> MultiSeedEvaluationResult:
    """Return the mean of one or more `evaluations` of the same split."""
    per_seed = tuple(
        CocoMetrics(**{name: getattr(evaluation, name) for name in METRICS})
        for evaluation in evaluations
    )
    per_class = zip(*(evaluation.per_class for evaluation in evaluations), strict=True)
    mean = replace(
        combine_metrics(evaluations),
        class_agnostic=combine_metrics([evaluation.class_agnostic for evaluation in evaluations]),
        per_class=tuple(map(combine_metrics, per_class)),
    )
    std = combine_metrics(per_seed, statistics.stdev) if len(per_seed) > 1 else None
    return MultiSeedEvaluationResult(**vars(mean), std=std, per_seed=per_seed)


def combine_metrics[Metrics: CocoMetrics](
    results: Sequence[Metrics], statistic: Callable[[list[float]], float] = statistics.fmean
) -> Metrics:
    """Return the first of `results`, with each metric replaced by `statistic` of its values."""
    values = {
        name: [value for result in results if (value := getattr(result, name, None)) is not None]
        for name in _AVERAGED_FIELDS
    }
    return replace(results[0], **{name: statistic(row) for name, row in values.items() if row})
