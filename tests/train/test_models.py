"""The forward passes, against those of transformers."""

from contextlib import nullcontext

import pytest
import torch
from transformers import DetrForObjectDetection, SwinConfig

from rcod_data.errors import RcodError
from rcod_data.train.models.checkpoint import load_detector
from rcod_data.train.models.prompt import class_name_to_phrase
from rcod_data.train.models.swin import compute_drop_path_rates

CLASSES = ["StickInsect", "St. Bernard", "Reccoon", "Toad"]
DETR_CLASSES = ["car", "cat", "dog", "stick insect"]


def make_inputs(device="cpu"):
    """Return the pixels and sizes of two images, the second of them padded."""
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (2, 100, 141, 3), dtype=torch.uint8, generator=generator)
    return pixels.to(device), torch.tensor([[141, 100], [97, 75]], device=device)


def make_stock_inputs(detector, pixels, sizes):
    images, mask = (pixels - detector.mean) / detector.std, torch.ones_like(pixels[..., 0]).long()
    for row, (width, height) in enumerate(sizes):
        for tensor in (images, mask):
            tensor[row, height:] = tensor[row, :, width:] = 0
    return {"pixel_values": images.permute(0, 3, 1, 2), "pixel_mask": mask}


def make_noise(detector, seed=0):
    torch.manual_seed(seed)
    labels, boxes = torch.randint(4, (2, 3)), 0.2 + 0.4 * torch.rand(2, 3, 4)
    return detector.noise_sampler.sample_noise(labels, boxes, [3, 1], seed)


def perturb_weights(detector):
    """A new model has many weights at or near zero, which would hide errors in their paths."""
    torch.manual_seed(0)
    for name, tensor in detector.state_dict().items():
        if tensor.is_floating_point():
            tensor += 0.1 * (torch.rand_like if "running_var" in name else torch.randn_like)(tensor)
    return detector


def assert_same_gradients(detector, actual, expected):
    parameters = list(detector.parameters())
    gradients = (
        torch.autograd.grad(output.sin().sum(), parameters, materialize_grads=True)
        for output in (actual, expected)
    )
    for gradient, reference in zip(*gradients, strict=True):
        assert (gradient - reference).norm() <= 2e-3 * reference.norm() + 1e-3


@pytest.mark.parametrize("family", ["dino", "mm-dino"])
def test_grounding_dino_gives_the_stock_outputs_and_gradients(models, device, family):
    detector = perturb_weights(load_detector(models[family], CLASSES)).to(device).requires_grad_()
    text = "stick insect. st bernard. raccoon. toad."
    ids = detector.tokenizer([text, text], return_tensors="pt").input_ids.to(device)
    stock = detector.network(**make_stock_inputs(detector, *make_inputs(device)), input_ids=ids)
    logits, boxes = detector(*make_inputs(device))

    expected_logits = stock.logits[..., : ids.shape[1]]
    torch.testing.assert_close(logits[-1], expected_logits, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(boxes[-1], stock.pred_boxes, atol=1e-4, rtol=0)
    torch.testing.assert_close(boxes[0], stock.init_reference_points, atol=1e-4, rtol=0)
    assert_same_gradients(detector, logits[-1], expected_logits)


@pytest.mark.parametrize("family", ["dino", "detr"])
def test_training_pass_keeps_every_tensor_on_the_device(models, monkeypatch, family):
    """The meta device rejects CPU operands, as CUDA does, and any read of a tensor's values."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it has no autocast
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    detector = load_detector(models[family], CLASSES).to("meta").requires_grad_().train()
    noise = make_noise(detector) if family == "dino" else None
    noise = noise and noise._make(tensor.to("meta") for tensor in noise)
    outputs = detector(*make_inputs("meta"), noise)
    sum(output.sum() for output in outputs).backward()
    assert detector.network.model.query_position_embeddings.weight.grad.is_meta


def test_matching_queries_do_not_depend_on_denoising_queries(models):
    detector = perturb_weights(load_detector(models["dino"], CLASSES)).train()
    outputs = []
    for seed in (0, 1):
        noise = make_noise(detector, seed)
        noise.drop_path_scales.fill_(1)
        outputs.append(detector(*make_inputs(), noise))
    torch.testing.assert_close(outputs[0][:2], outputs[1][:2], atol=0, rtol=0)
    torch.testing.assert_close(outputs[0][:2], detector(*make_inputs()), atol=1e-4, rtol=1e-4)
    assert outputs[0][3].shape == (2, 2, 200, 4) and not outputs[0][3].equal(outputs[1][3])


def test_denoising_query_influences_only_its_group(models):
    detector = perturb_weights(load_detector(models["dino"], CLASSES)).train()
    noise = make_noise(detector)
    before = detector(*make_inputs(), noise)[2][-1]
    noise.labels[0, 4] = (noise.labels[0, 4] + 1) % 4
    is_changed = (detector(*make_inputs(), noise)[2][-1] != before).any(-1)
    assert is_changed.nonzero().tolist() == [[0, query] for query in (3, 4, 5, 103, 104, 105)]


@pytest.mark.parametrize(("branch", "name"), [(0, "attention.o_proj"), (1, "mlp.fc2")])
def test_drop_path_scales_both_branches_of_a_swin_block(models, branch, name):
    detector = perturb_weights(load_detector(models["dino"], CLASSES)).train()
    noise = make_noise(detector)
    noise.drop_path_scales.fill_(1)[:, 2, branch] = 0
    dropped = detector(*make_inputs(), noise)[:2]
    block = detector.network.model.backbone.conv_encoder.model.swin.encoder.layers[1].blocks[1]
    for parameter in block.get_submodule(name).parameters():
        parameter.zero_()
    torch.testing.assert_close(dropped, detector(*make_inputs()), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("embed_dim", "depth", "max_rate"), [(96, 6, 0.2), (128, 18, 0.3)])
def test_drop_path_rates_are_those_of_swin_t_and_swin_b(embed_dim, depth, max_rate):
    rates = compute_drop_path_rates(SwinConfig(embed_dim=embed_dim, depths=[2, 2, depth, 2]))
    assert rates == pytest.approx([max_rate * index / (depth + 5) for index in range(depth + 6)])


def test_detr_gives_the_stock_outputs_and_gradients_and_a_stage_per_layer(models, device):
    detector = perturb_weights(load_detector(models["detr"], DETR_CLASSES)).to(device)
    network = DetrForObjectDetection.from_pretrained(models["detr"]).to(device)
    network.load_state_dict(detector.network.state_dict())
    stock = network.requires_grad_()(**make_stock_inputs(detector, *make_inputs(device)))
    logits, boxes = detector.requires_grad_()(*make_inputs(device))
    assert len(logits) == 2
    expected = stock.logits, stock.pred_boxes
    torch.testing.assert_close((logits[-1], boxes[-1]), expected, atol=1e-4, rtol=1e-4)
    sum(output.sin().sum() for output in (logits[-1], boxes[-1], *expected)).backward()
    for actual, reference in zip(detector.parameters(), network.parameters(), strict=True):
        assert (actual.grad - reference.grad).norm() <= 2e-3 * reference.grad.norm() + 1e-4


def test_detr_keeps_matching_rows_and_splits_objectness_among_new_classes(models):
    old, new = (load_detector(models["detr"], classes) for classes in (DETR_CLASSES, CLASSES))
    new.init_classifier([make_inputs()], torch.tensor([5, 30, 10, 0]))
    before, after = (detector(*make_inputs())[0] for detector in (old, new))
    torch.testing.assert_close(after[..., [0, 4]], before[..., [3, 4]])
    objectness = before[..., :4].logsumexp(-1)
    torch.testing.assert_close(after[..., 1:4].logsumexp(-1), objectness, atol=0.02, rtol=0)
    assert (after[..., 1] - after[..., 2]).exp().mean() == pytest.approx(3, rel=0.02)


def test_frozen_text_is_encoded_once_and_each_name_independently(models):
    outputs = []
    for name in ("Fish", "Star"):
        detector = load_detector(models["dino"], ["Moth", name])
        encoder = detector.network.model.text_backbone
        encoder.register_forward_hook(lambda _, __, output: outputs.append(output[0][0]))
        detector.train()(*make_inputs())
        detector.train()(*make_inputs())
    assert len(outputs) == 2
    assert torch.equal(outputs[0][1], outputs[1][1])  # "moth"
    assert not torch.equal(outputs[0][3], outputs[1][3])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("LeafySeaDragon", "leafy sea dragon"),
        ("Reccoon", "raccoon"),
        ("st. bernard?", "st bernard"),
        ("USBCable_2", "usb cable 2"),
    ],
)
def test_class_names_become_phrases(name, expected):
    assert class_name_to_phrase(name) == expected


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["x" * n for n in range(1, 30)], "tokens, and this Grounding DINO takes 256"),
        (["StarFish", "star_fish"], "have the same tokens"),
        (["螃蟹"], "cannot read the class name"),
        (["."], "cannot read the class name"),
    ],
)
def test_classes_without_a_valid_prompt_are_rejected(models, classes, message):
    with pytest.raises(RcodError, match=message):
        load_detector(models["dino"], classes)
