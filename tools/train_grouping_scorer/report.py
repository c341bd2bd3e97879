"""Markdown tables and a chart of the outcomes on held-out masks."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rcod_data.masks.grouping import DEFAULT_FLAG_RISK
from rcod_data.masks.risk import Calibration
from tools.train_grouping_scorer.evaluation import Outcome

_FLAG_RISKS = (0.02, DEFAULT_FLAG_RISK, 0.08, 0.12, 0.3, 1)
_RISK_BIN_EDGES = (0, 0.02, 0.05, 0.15, 0.4, 1)


def format_report(outcomes: list[Outcome], calibration: Calibration) -> str:
    """Return tables of accuracy, of the queue for each `--flag-risk`, and of calibration."""
    accuracies = (
        ("one box per component", np.mean([o.is_per_component_correct for o in outcomes])),
        ("one box around everything", np.mean([o.is_union_correct for o in outcomes])),
        ("rcod", np.mean([o.is_correct for o in outcomes])),
    )
    queues = ((str(risk), *_measure_queue(outcomes, calibration, risk)) for risk in _FLAG_RISKS)
    tables = (
        _format_table(f"method, on {len(outcomes)} masks | correct", accuracies),
        _format_table("`--flag-risk` | flagged | incorrect and not flagged", queues),
        _format_table("risk | masks | mean risk | incorrect", _bin_by_risk(outcomes, calibration)),
    )
    return "\n\n".join(tables)


def save_chart(outcomes: list[Outcome], calibration: Calibration, path: Path) -> None:
    """Write the trade-off of `--flag-risk` and the reliability diagram to the SVG file `path`."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    queue_axes, reliability_axes = figure.subplots(1, 2)
    curve = [_measure_queue(outcomes, calibration, risk) for risk in np.geomspace(0.015, 1, 60)]
    queue_axes.plot(*np.array(curve).T)
    for risk in _FLAG_RISKS:
        point = _measure_queue(outcomes, calibration, risk)
        queue_axes.plot(*point, "o", color="C3" if risk == DEFAULT_FLAG_RISK else "C0")
        queue_axes.annotate(str(risk), point, xytext=(6, 4), textcoords="offset points")
    queue_axes.set(title="--flag-risk", xlabel="masks flagged", ylabel="incorrect and not flagged")
    queue_axes.set_ylim(bottom=0)
    _, _, risks, error_rates = zip(*_bin_by_risk(outcomes, calibration), strict=True)
    reliability_axes.plot((0, 0.8), (0, 0.8), ":", color="grey")
    reliability_axes.plot(risks, error_rates, "o-")
    reliability_axes.set(title="Calibration", xlabel="stated risk", ylabel="masks incorrect")
    for axes in (queue_axes, reliability_axes):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rcod"}):
        figure.savefig(path, metadata={"Date": None})


def _measure_queue(
    outcomes: list[Outcome], calibration: Calibration, flag_risk: float
) -> tuple[float, float]:
    """Return the fractions of masks that are flagged, and that are incorrect and not flagged."""
    is_flagged = np.array([outcome.is_flagged(calibration, flag_risk) for outcome in outcomes])
    is_correct = np.array([outcome.is_correct for outcome in outcomes])
    return float(is_flagged.mean()), float((~is_flagged & ~is_correct).mean())


def _bin_by_risk(
    outcomes: list[Outcome], calibration: Calibration
) -> list[tuple[str, int, float, float]]:
    """Return the name, mask count, mean risk and error rate of each non-empty bin."""
    risks = np.array([outcome.compute_risk(calibration) for outcome in outcomes])
    errors = np.array([not outcome.is_correct for outcome in outcomes])
    return [
        (
            f"{low} to {high}",
            int(in_bin.sum()),
            float(risks[in_bin].mean()),
            float(errors[in_bin].mean()),
        )
        for low, high in pairwise(_RISK_BIN_EDGES)
        if (in_bin := (low < risks) & (risks <= high)).any()
    ]


def _format_table(header: str, rows: Iterable[Iterable[object]]) -> str:
    """Return a Markdown table, with floats as percentages."""
    lines = [header, " | ".join("---" for _ in header.split("|"))]
    for row in rows:
        lines.append(" | ".join(f"{c:.1%}" if isinstance(c, float) else str(c) for c in row))
    return "\n".join(f"| {line} |" for line in lines)
