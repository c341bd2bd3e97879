from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcod_data.boxes import Box
from rcod_data.errors import RcodError
from rcod_data.sfr import Recipe, plan_canvases
from rcod_data.sfr.plan import compute_tile_boxes, compute_tile_transform

recipes = st.builds(
    Recipe,
    grids=st.sets(st.integers(1, 6), min_size=1).map(tuple),
    cell_size=st.integers(1, 300),
    boxes_per_batch=st.integers(1, 40),
    canvas_size=st.none() | st.integers(6, 900),
    margin=st.sampled_from([0, 0.1, 2]),
    keep_aspect=st.booleans(),
)
edges = st.lists(st.floats(0, 100), min_size=2, max_size=2, unique=True).map(sorted)
boxes = st.builds(lambda x, y: Box(x0=x[0], y0=y[0], x1=x[1], y1=y[1]), edges, edges)


def test_sixteen_boxes_give_the_papers_seven_canvases():
    plan = plan_canvases(16, Recipe(), seed=0)
    assert Counter((canvas.grid, canvas.side) for canvas in plan) == {
        (2, 400): 4,
        (3, 600): 2,
        (4, 800): 1,
    }
    assert sum(canvas.grid**2 - len(canvas.cells) for canvas in plan) == 2


def test_each_batch_shares_its_boxes_across_grids():
    first_batch = plan_canvases(40, Recipe(), seed=0)[:7]
    displayed = [
        {cell.source for canvas in first_batch if canvas.grid == grid for cell in canvas.cells}
        for grid in (2, 3, 4)
    ]
    assert displayed[0] == displayed[1] == displayed[2] != set(range(16))


def test_seed_determines_the_plan_and_the_empty_cells():
    assert plan_canvases(50, Recipe(), 1) == plan_canvases(50, Recipe(), 1)
    cells = {plan_canvases(1, Recipe(grids=(3,)), seed)[0].cells[0] for seed in range(100)}
    assert len(cells) == 9


@given(st.integers(0, 90), recipes, st.integers())
def test_every_box_has_one_cell_per_grid(count, recipe, seed):
    plan = plan_canvases(count, recipe, seed)
    for grid in recipe.grids:
        sources = [cell.source for canvas in plan if canvas.grid == grid for cell in canvas.cells]
        assert sorted(sources) == list(range(count))
    for canvas in plan:
        corners = {(cell.x, cell.y) for cell in canvas.cells}
        assert len(corners) == len(canvas.cells) > 0
        assert max(map(max, corners)) + canvas.cell_side <= canvas.side


@given(st.lists(boxes, min_size=1, max_size=4), recipes)
def test_crop_stays_in_its_image_and_boxes_in_their_cell(boxes, recipe):
    cell_size = recipe.get_cell_size(recipe.grids[0])
    transform = compute_tile_transform(boxes[0], (100, 100), cell_size, recipe)
    assert transform.crop_box.clip(100, 100) == transform.crop_box
    labels = compute_tile_boxes(transform, boxes, 0, recipe)
    assert labels[0][0] == 0
    for _, box in labels:
        assert min(box.corners) >= 0 and max(box.corners) <= cell_size + 1e-9
        assert min(box.width, box.height) > 0.999


def test_margin_annotates_the_visible_part_of_a_neighbor():
    primary_tile, near, far = (Box.from_coco([x, 50, 100, 100]) for x in (100, 225, 400))
    recipe = Recipe(margin=0.5)
    labels = compute_tile_boxes(
        compute_tile_transform(primary_tile, (600, 300), 200, recipe),
        [far, primary_tile, near],
        1,
        recipe,
    )
    assert [(image_info, box.to_coco()) for image_info, box in labels] == [
        (1, [50, 50, 100, 100]),
        (2, [175, 50, 25, 100]),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"grids": ()},
        {"grids": (0, 2)},
        {"grids": (2, 2)},
        {"grids": (1000,)},
        {"canvas_size": 3},
        {"cell_size": 0},
        {"boxes_per_batch": 0},
        {"margin": float("nan")},
    ],
)
def test_invalid_recipe_is_rejected(fields):
    with pytest.raises(RcodError):
        Recipe(**fields)
