"""Train the grouping scorer, and report on the held-out part of the camouflage label maps."""

import argparse
from pathlib import Path

import cv2
import msgspec
import torch

from rcod_data.masks.scorer import SCORER_FILE, GroupingScorer, ScorerWeights, load_scorer
from tools.train_grouping_scorer import training_maps
from tools.train_grouping_scorer.evaluation import (
    evaluate_map,
    fit_calibration,
    read_label_map,
    split_paths,
)
from tools.train_grouping_scorer.feature_tables import build_merge_table, build_touching_table
from tools.train_grouping_scorer.report import format_report, save_chart
from tools.train_grouping_scorer.training import MERGE_CONFIG, TOUCHING_CONFIG, train_ensemble

_CREDIT = (
    "The networks were trained on synthetic shapes and on instance masks of COCO (Lin et al., "
    "2014) and LVIS (Gupta, Dollár and Girshick, 2019), both CC BY 4.0. The merge threshold and "
    "the calibration coefficients were chosen on COD10K (Fan et al., 2020)."
)
_CHART_FILE = Path(__file__).parents[2] / "docs" / "images" / "grouping.svg"


def train_scorer(training_paths: list[Path], calibration_paths: list[Path]) -> ScorerWeights:
    """Train the networks on one set of label maps, and calibrate the risk on another."""
    real_maps = [read_label_map(path) for path in training_paths]
    shape_sets = training_maps.sample_shape_sets(real_maps)
    merge_table = build_merge_table(training_maps.generate_merge_maps(real_maps, shape_sets))
    touching_table = build_touching_table(
        training_maps.generate_touching_maps(real_maps, shape_sets)
    )
    merging = train_ensemble(merge_table, MERGE_CONFIG)
    touching = train_ensemble(touching_table, TOUCHING_CONFIG)
    scorer = GroupingScorer.from_weights(ScorerWeights(_CREDIT, merging, touching, {}))
    outcomes = [evaluate_map(read_label_map(path), scorer) for path in calibration_paths]
    return ScorerWeights(_CREDIT, merging, touching, fit_calibration(outcomes))


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", type=Path, help="COD10K's GT_Instance directory")
    parser.add_argument(
        "--train",
        type=Path,
        metavar="DIR",
        help="train on the label maps in DIR, and replace scorer.json and the chart",
    )
    options = parser.parse_args()
    for directory in filter(None, (options.instances, options.train)):
        if not any(directory.glob("*.png")):
            parser.error(f"{directory} contains no PNG label maps")
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # decayed weights would otherwise slow training down

    development_paths, held_out_paths = split_paths(options.instances)
    if options.train:
        weights = train_scorer(sorted(options.train.glob("*.png")), development_paths)
        SCORER_FILE.write_bytes(msgspec.json.encode(weights) + b"\n")
    scorer = load_scorer()
    outcomes = [evaluate_map(read_label_map(path), scorer) for path in held_out_paths]
    print(format_report(outcomes, scorer.calibration))
    if options.train:
        save_chart(outcomes, scorer.calibration, _CHART_FILE)


if __name__ == "__main__":
    main()
