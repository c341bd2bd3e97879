import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from helpers import RCOD, get_shared_path
from rcod_data.masks.foreground import Foreground
from rcod_data.masks.grouping import group_pieces


@pytest.fixture(scope="module")
def single_animals():
    """25 COD10K masks of one animal in one component."""
    paths = sorted(get_shared_path("data/cod10k/GT_Object").glob("*.png"))
    masks = ((cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) > 127).view(np.uint8) for path in paths)
    return [mask for mask in masks if cv2.connectedComponents(mask)[0] == 2][:25]


def score_label_maps(directory):
    """Return {kind: (correct, flagged, incorrect and not flagged)} in percent, via the command."""
    command = sys.executable, get_shared_path("tools/score_boxes.py"), directory
    search_path = os.pathsep.join((os.path.dirname(RCOD), os.environ["PATH"]))
    output = subprocess.check_output(command, text=True, env=os.environ | {"PATH": search_path})
    rows = (line.replace("%", "").split() for line in output.splitlines()[1:])
    return {kind: tuple(map(float, percentages)) for kind, _, *percentages in rows}


@pytest.fixture(scope="module")
def held_out_scores(tmp_path_factory):
    """The scores on the masks that tools/train_grouping_scorer holds out."""
    paths = sorted(get_shared_path("data/cod10k_train/GT_Instance").resolve().glob("*.png"))
    directory = tmp_path_factory.mktemp("held-out")
    for index in np.random.default_rng(0).permutation(len(paths))[: round(0.3 * len(paths))]:
        (directory / paths[index].name).symlink_to(paths[index])
    return score_label_maps(directory)


def test_held_out_masks_meet_the_accuracy_and_queue_length_targets(held_out_scores):
    correct, flagged, _ = held_out_scores["all"]
    assert held_out_scores["whole"][0] == 100
    assert correct >= 91.3
    assert flagged <= 42


def test_held_out_masks_have_few_missed_errors(held_out_scores):
    assert held_out_scores["all"][2] <= 1.4  # as printed: 9 of 621 masks round to this


def test_grid_of_real_animals_gets_one_box_each(single_animals):
    cells = [np.pad(cv2.resize(mask, (400, 300)), 10) for mask in single_animals]
    grid = np.block([cells[start : start + 5] for start in range(0, 25, 5)])
    assert len(group_pieces(Foreground.of(grid)).objects) == 25


@pytest.mark.parametrize("scale", [0.5, 1, 2])
def test_two_real_animals_side_by_side_get_two_boxes_or_a_flag(single_animals, scale):
    separated_count = 0
    for mask in single_animals:
        animal = cv2.resize(Foreground.of(mask).pixels, None, fx=scale, fy=scale)
        cell = np.pad(animal, animal.shape[1] // 6)
        result = group_pieces(Foreground.of(np.hstack((cell, cell))), flag_risk=1)
        assert len(result.objects) > 1 or result.flags
        separated_count += len(result.objects) == 2
    assert separated_count >= 23


def test_real_animals_behind_twenty_stems_get_one_box(single_animals):
    merged_count = 0
    for mask in single_animals:
        x, _, width, _ = cv2.boundingRect(mask)
        is_visible = (np.arange(mask.shape[1]) - x) * 20 / width % 1 < 0.4
        merged_count += len(group_pieces(Foreground.of(mask * is_visible)).objects) == 1
    assert merged_count >= 23
