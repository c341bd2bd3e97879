"""Each implementation of deformable sampling, against transformers' own."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.models.grounding_dino.modeling_grounding_dino import MultiScaleDeformableAttention

from rcod_data.train.models import deformable
from rcod_data.train.models.deformable import FeaturePyramidLayout

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LEVEL_SHAPES = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=4)


def sample_with_transformers(values, anchors, offsets, weights, layout):
    anchors = anchors[:, :, None, :, None]
    locations = (anchors[..., :2] + offsets * anchors[..., 2:] + 0.5) / layout.sizes[:, None]
    output = MultiScaleDeformableAttention()(
        values, None, layout.shapes, None, locations, weights, 0
    )
    return output.unflatten(-1, values.shape[2:])


def assert_matches_transformers(
    sampler, shapes, *, device="cpu", dtype=torch.float32, size=(2, 37, 3, 12), seed=0
):
    """Compare outputs and gradients, with many points on the borders and outside the levels."""
    torch.manual_seed(seed)
    batch_size, query_count, head_count, channel_count = size
    layout = FeaturePyramidLayout([torch.ones(batch_size, *s, device=device) > 0 for s in shapes])
    point_shape = batch_size, query_count, head_count, len(shapes), 4
    with torch.device(device):
        values = torch.randn(batch_size, layout.padding.shape[1], head_count, channel_count)
        anchors = torch.rand(batch_size, query_count, len(shapes), 4)
        anchors[..., :2] *= layout.sizes
        offsets, weights = 3 * torch.randn(*point_shape, 2), torch.rand(point_shape)
        output_gradient = torch.randn(size).to(dtype)
    values, offsets = values.to(dtype), offsets.to(dtype)
    results = []
    for function, upcasts in ((sampler, False), (sample_with_transformers, True)):
        leaves = [(t.float() if upcasts else t).clone() for t in (values, offsets, weights)]
        leaves = [leaf.requires_grad_() for leaf in leaves]
        output = function(leaves[0], anchors, *leaves[1:], layout)
        results.append([output, *torch.autograd.grad(output, leaves, output_gradient.to(output))])
    # A point within rounding error of a cell's edge may take the other cell's slope.
    tolerance = 1e-2 if dtype == torch.bfloat16 or query_count > 1000 else 1e-4
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() <= tolerance * expected.norm() + 1e-5


@pytest.mark.parametrize("name", ["sample_with_embedding_bag", "sample_with_grid_sample"])
@settings(max_examples=15)
@given(shapes=LEVEL_SHAPES, seed=st.integers(0, 999))
def test_sampler_matches_transformers_on_the_cpu(name, shapes, seed):
    assert_matches_transformers(getattr(deformable, name), shapes, seed=seed)


@requires_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("shapes", "size"),
    [
        ([(7, 9), (4, 5), (1, 1)], (2, 37, 3, 12)),
        ([(100, 167), (50, 84), (25, 42), (13, 21)], (8, 22_223, 8, 32)),  # batch 8 at 1333×800
    ],
)
def test_grid_sample_matches_transformers_on_a_gpu(device, dtype, shapes, size):
    sampler = deformable.sample_with_grid_sample
    assert_matches_transformers(sampler, shapes, device=device, dtype=dtype, size=size)
