"""One optimizer step: its size in each part of the model, and its gradient under a memory limit."""

import json
import shutil
from collections import defaultdict
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rcod_data.errors import RcodError
from rcod_data.train import Settings
from rcod_data.train.distributed import DistributedContext
from rcod_data.train.engine import build_trainer, train_one_epoch
from rcod_data.train.memory import make_block_runner
from rcod_data.train.models.checkpoint import load_detector
from rcod_data.train.optimizer import build_scheduler, compute_lr_factor
from rcod_data.train.training_set import read_training_set
from rcod_data.train.training_state import load_checkpoint

LEARNING_RATE = 1e-3
PART_KEYWORDS = {
    "text_backbone": "text",
    "backbone": "backbone",
    "input_proj": "neck",
    "adapter": "adapter",
}


@pytest.fixture(scope="module")
def make_trainer(models, demo, device, tmp_path_factory):
    """Builds trainers on `device`. DETR has no dropout, so that its gradients are comparable."""
    training_set = read_training_set(demo, Settings(sfr="off"))
    detr = shutil.copytree(models["detr"], tmp_path_factory.mktemp("detr") / "model")
    config = json.loads((detr / "config.json").read_bytes())
    (detr / "config.json").write_text(json.dumps({**config, "dropout": 0.0}))

    def make(family, memory_limit=None, **options):
        defaults = {"sfr": "off", "image_size": 128, "learning_rate": LEARNING_RATE}
        settings = Settings(**{**defaults, "precision": "fp32", **options})
        torch.manual_seed(0)
        detector = load_detector({**models, "detr": detr}[family], training_set.classes)
        if settings.tune == "adapter":
            detector.add_adapter()
        context = DistributedContext(device)
        return build_trainer(detector, training_set.samples, settings, context, memory_limit)

    return make


def run_steps(trainer, step_count=1):
    """Return the clipped gradients of each of the first steps, by parameter name."""
    gradients, optimizer = [], trainer.optimizer

    def record_gradients(*_):
        parameters = trainer.model.detector.named_parameters()
        gradients.append({n: p.grad.clone() for n, p in parameters if p.requires_grad})

    steps = [trainer.dataset[plan] for plan in list(trainer.sampler)[:step_count]]
    scheduler = build_scheduler(optimizer, 12, 0)
    with optimizer.register_step_pre_hook(record_gradients):
        arguments = optimizer, scheduler, trainer.planner, trainer.context
        assert len(list(train_one_epoch(trainer.model, steps, *arguments))) == step_count
    return gradients


def compute_relative_error(actual, expected):
    actual, expected = (torch.cat([g.flatten() for g in d.values()]) for d in (actual, expected))
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize("family", ["dino", "detr"])
@pytest.mark.parametrize(
    ("options", "backbone", "neck", "text"),
    [
        ({}, 0.08, 0.08, 0),
        ({"agp_lambda": 0.5, "train_text": True}, 0.5, 0.5, 1),
        ({"agp_scales": "gradient"}, 1, 1, 0),  # AdamW normalizes the factor away
        ({"tune": "reference"}, 0.1, 1, 0.1),
        ({"tune": "full"}, 1, 1, 0),
        ({"tune": "head"}, 0, 0, 0),
        ({"tune": "adapter"}, 0, 0, 0),
    ],
)
def test_each_part_has_the_learning_rate_of_its_mode(
    make_trainer, family, options, backbone, neck, text
):
    """AdamW's first step changes a weight by its learning rate."""
    trainer = make_trainer(family, **options)
    before = {name: value.clone() for name, value in trainer.model.named_parameters()}
    run_steps(trainer)
    actual = defaultdict(float)
    for name, value in trainer.model.named_parameters():
        part = next((part for keyword, part in PART_KEYWORDS.items() if keyword in name), "head")
        actual[part] = max(actual[part], (value - before[name]).abs().max().item() / LEARNING_RATE)
    expected = {"backbone": backbone, "neck": neck, "head": 1}
    expected |= {"text": text} if family == "dino" else {}
    expected |= {"adapter": 1} if options.get("tune") == "adapter" else {}
    # Scaled gradients approach AdamW's epsilon, which shortens their step slightly.
    assert actual == pytest.approx(expected, rel=0.15 if "agp_scales" in options else 0.03)


def test_gradient_mode_scales_backbone_and_neck_before_clipping(make_trainer):
    (plain,), (actual,) = (
        run_steps(make_trainer("detr", agp_scales=s)) for s in ("step", "gradient")
    )
    for name, gradient in plain.items():
        gradient *= 0.08 if "backbone" in name or "input_projection" in name else 1
    norm = torch.nn.utils.get_total_norm(plain.values())
    assert compute_relative_error(actual, {n: 0.1 * g / norm for n, g in plain.items()}) < 1e-3


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_encoder_proposals_and_label_embedding_are_trained(make_trainer, precision):
    (gradients,) = run_steps(make_trainer("dino", precision=precision))
    for name in ("enc_output", "enc_output_norm", "encoder_output_bbox_embed.layers.2"):
        assert gradients[f"network.model.{name}.weight"].any()
    assert gradients["label_embedding.weight"].any()


@pytest.mark.parametrize("family", ["dino", "detr"])
def test_norm_gradients_are_accumulated_in_float32(models, device, family):
    detector = load_detector(models[family], ["Moth"]).to(device).requires_grad_()
    norm = next(module for module in detector.modules() if isinstance(module, torch.nn.LayerNorm))
    features = torch.ones(20_000, *norm.normalized_shape, dtype=torch.bfloat16, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        norm(features).sum().backward()
    assert (norm.bias.grad == 20_000).all()


@pytest.mark.parametrize("family", ["dino", "detr"])
@pytest.mark.parametrize(("image_count", "is_checkpointed"), [(2.5, False), (0.5, True)])
def test_memory_limit_does_not_change_the_gradient(
    make_trainer, family, image_count, is_checkpointed
):
    unsplit, split = (make_trainer(family, batch_size=5, sfr="online") for _ in range(2))
    batch = split.dataset[next(iter(split.sampler))].batches[0]
    image_bytes = split.planner.estimate_bytes(batch.pixels[0, ..., 0].numel())[0]
    split = replace(split, planner=replace(split.planner, budget_bytes=image_count * image_bytes))
    micro_batches = split.planner.split_batch(batch)
    assert len(unsplit.planner.split_batch(batch)) == 1
    assert len(micro_batches) == (-(-len(batch.pixels) // max(1, int(image_count))))
    assert {part.checkpointed_blocks > 0 for part in micro_batches} == {is_checkpointed}
    assert compute_relative_error(run_steps(split)[0], run_steps(unsplit)[0]) < 1e-3


@pytest.mark.parametrize("family", ["dino", "detr"])
def test_estimate_bounds_the_allocated_memory(make_trainer, device, family):
    trainer = make_trainer(family, image_size=400)
    batch = trainer.dataset.build_blank_batch(448).to(device)
    estimates, peaks = trainer.planner.estimate_bytes(448**2), []
    for block_count in (0, len(estimates) - 1):
        with torch.profiler.profile(profile_memory=True) as profile:
            trainer.model(batch, make_block_runner(block_count)).sum().backward()
        events = sorted(profile.events(), key=lambda event: event.time_range.start)
        name = "self_cpu_memory_usage" if device.type == "cpu" else "self_device_memory_usage"
        peaks.append(torch.tensor([getattr(event, name) for event in events]).cumsum(0).max())
        assert 0.25 * estimates[block_count] < peaks[-1] < estimates[block_count]
    assert peaks[1] < 0.8 * peaks[0]


def test_unreachable_memory_limit_is_rejected_with_the_minimum(make_trainer):
    with pytest.raises(RcodError, match=r"needs 1\.1 GB .* limit is 0\.5 GB"):
        make_trainer("dino", memory_limit=0.5)


def test_version_1_optimizer_state_reaches_the_same_parameters(make_trainer, tmp_path):
    """Release 0.1.0 had two unnamed groups, no label embedding, and trained Swin's unused norm."""
    trainer = make_trainer("dino", train_text=True)
    detector = trainer.model.detector
    weights = {n: torch.rand_like(p) for n, p in detector.network.named_parameters("network")}
    groups = defaultdict(list)
    for name, weight in weights.items():
        groups[".model.backbone." in name or ".input_proj_vision." in name].append(weight)
        weight.grad = 10 * weight
    optimizer = torch.optim.AdamW([{"params": group} for group in groups.values()], lr=0)
    optimizer.step()
    content = {"weights": weights, "optimizer": optimizer.state_dict(), "progress": {"step": 1}}
    torch.save(content, tmp_path / "checkpoint.pt")

    assert load_checkpoint(tmp_path / "checkpoint.pt", detector, trainer.optimizer).step == 1
    for name, parameter in detector.network.named_parameters("network"):
        assert parameter.equal(weights[name])
        if parameter.requires_grad:
            torch.testing.assert_close(trainer.optimizer.state[parameter]["exp_avg"], weights[name])
    run_steps(trainer)


def test_long_schedule_is_the_authors_with_a_warm_up():
    factors = [compute_lr_factor(step, 36_000) for step in (0, 250, 32_500, 33_000, 35_999)]
    assert factors == pytest.approx([1 / 251, 1, 1, 0.1, 0.1])


@given(st.integers(1, 2000))
def test_every_schedule_reaches_the_full_rate_and_stays_positive(step_count):
    factors = [compute_lr_factor(step, step_count) for step in range(step_count)]
    assert max(factors) == pytest.approx(1) and min(factors) > 0
