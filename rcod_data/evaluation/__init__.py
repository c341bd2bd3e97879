"""COCO metrics, error analysis and comparison tables, without torch."""

from rcod_data.evaluation.aggregation import MultiSeedEvaluationResult
from rcod_data.evaluation.comparison import Comparison, ComparisonInput, compare_methods
from rcod_data.evaluation.detections import Detection
from rcod_data.evaluation.evaluate import evaluate_results
from rcod_data.evaluation.metrics import (
    METRICS,
    ClassMetrics,
    CocoMetrics,
    EvaluationResult,
    score_detections,
)
from rcod_data.evaluation.options import ResultsOptions
from rcod_data.evaluation.results import read_results
from rcod_data.evaluation.run_directory import find_results
from rcod_data.evaluation.tables import format_comparison

__all__ = [
    "METRICS",
    "ClassMetrics",
    "CocoMetrics",
    "Comparison",
    "ComparisonInput",
    "Detection",
    "EvaluationResult",
    "MultiSeedEvaluationResult",
    "ResultsOptions",
    "compare_methods",
    "evaluate_results",
    "find_results",
    "format_comparison",
    "read_results",
    "score_detections",
]
