"""Loading checkpoints in the hub's key layouts, and saving ones that transformers opens."""

import json
import re
import shutil

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional

from helpers import get_shared_path
from rcod_data.errors import RcodError
from rcod_data.train.models.checkpoint import load_detector, save_detector

CLASSES = ["Moth", "Fish"]
# From the names of transformers 5 to those of 4, which wrote the hub's files.
HUB_SWIN_NAMES = {
    ".model.swin.": ".model.",
    ".attention.q_proj.": ".attention.self.query.",
    ".attention.k_proj.": ".attention.self.key.",
    ".attention.v_proj.": ".attention.self.value.",
    ".attention.o_proj.": ".attention.output.dense.",
    ".attention.relative_position_bias.": ".attention.self.",
    ".mlp.fc1.": ".intermediate.dense.",
    ".mlp.fc2.": ".output.dense.",
}
HEAD_KEY = re.compile(r"(model\.decoder\.)?(bbox|class)_embed\.")


def make_inputs():
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (1, 100, 141, 3), dtype=torch.uint8, generator=generator)
    return pixels, torch.tensor([[141, 100]])


def randomize_weights(module):
    torch.manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return module


def convert_to_hub_layout(network, head_pattern):
    """Return the weights as transformers 4 stored them: tied heads only under `head_pattern`."""
    weights = {}
    for name, tensor in network.state_dict().items():
        if ".swin.layernorm." in name or (
            HEAD_KEY.match(name) and not re.match(head_pattern, name)
        ):
            continue
        for new, old in HUB_SWIN_NAMES.items():
            name = name.replace(new, old)
        weights[name] = tensor.clone()
        if name.endswith("relative_position_bias_table"):
            window_area = network.config.backbone_config.window_size**2
            index = tensor.new_zeros(window_area, window_area, dtype=torch.long)
            weights[name.replace("bias_table", "index")] = index
    return weights


def test_hub_layout_has_the_key_count_and_size_of_the_published_file():
    config = transformers.AutoConfig.from_pretrained(get_shared_path("data/checkpoints/hub_config"))
    with torch.device("meta"):
        network = transformers.GroundingDinoForObjectDetection(config)
    weights = convert_to_hub_layout(network, r"bbox_embed\.0\.")
    assert len(weights) == 990
    header_size = 689_359_096 - sum(tensor.nbytes for tensor in weights.values())
    assert 100 * len(weights) < header_size < 160 * len(weights)


@pytest.mark.parametrize(
    ("family", "head_pattern"),
    [
        ("dino", r"bbox_embed\.0\."),  # grounding-dino-tiny
        ("dino", r"model\.decoder\.bbox_embed\.0\."),  # grounding-dino-base
        ("mm-dino", r"(bbox|class)_embed\."),
        ("mm-dino", r"model\.decoder\."),
        ("mm-dino", ""),
    ],
)
@pytest.mark.filterwarnings("error:.*weights are missing")
def test_checkpoint_in_a_hub_layout_loads_every_weight(models, tmp_path, family, head_pattern):
    directory = shutil.copytree(models[family], tmp_path / "hub")
    config = json.loads((directory / "config.json").read_bytes())
    options = {}
    if family == "mm-dino":  # its layers have independent heads, and its config does not say so
        options = {"decoder_bbox_embed_share": False, "decoder_cls_embed_share": False}
        config = {key: value for key, value in config.items() if key not in options}
    loader = transformers.AutoModelForZeroShotObjectDetection
    expected = randomize_weights(
        loader.from_config(transformers.AutoConfig.from_pretrained(directory, **options))
    )
    (directory / "config.json").write_text(json.dumps(config))
    weights = convert_to_hub_layout(expected, head_pattern)
    save_file(weights, directory / "model.safetensors", {"format": "pt"})

    save_detector(load_detector(directory, CLASSES), tmp_path / "saved", 800)
    networks = load_detector(directory, CLASSES).network, loader.from_pretrained(tmp_path / "saved")
    for network in networks:
        for name, tensor in expected.state_dict().items():
            assert ".swin.layernorm." in name or network.state_dict()[name].equal(tensor), name
        first, second = (head.layers[0].weight for head in network.bbox_embed)
        assert (first is second) == (family == "dino")


def run_timm_resnet(weights, images, *, is_dilated):
    """Run ResNet-50 on timm's keys. DC5 dilates the last stage after its first block."""

    def convolve(features, convolution, norm, **options):
        weight = weights[f"{convolution}.weight"]
        padding = weight.shape[-1] // 2 * options.get("dilation", 1)
        statistics = (
            weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        features = functional.conv2d(features, weight, padding=padding, **options)
        return functional.batch_norm(features, *statistics)

    features = functional.max_pool2d(convolve(images, "conv1", "bn1", stride=2).relu(), 3, 2, 1)
    for stage, depth in enumerate((3, 4, 6, 3), 1):
        for block in range(depth):
            prefix, dilates = f"layer{stage}.{block}", is_dilated and stage == 4
            stride = 2 if block == 0 and stage > 1 and not dilates else 1
            options = {"stride": stride, "dilation": 2 if dilates and block else 1}
            branch = convolve(features, f"{prefix}.conv1", f"{prefix}.bn1").relu()
            branch = convolve(branch, f"{prefix}.conv2", f"{prefix}.bn2", **options).relu()
            if block == 0:
                shortcut = f"{prefix}.downsample"
                features = convolve(features, f"{shortcut}.0", f"{shortcut}.1", stride=stride)
            features = (features + convolve(branch, f"{prefix}.conv3", f"{prefix}.bn3")).relu()
    return features


@pytest.mark.parametrize("is_dilated", [False, True])
def test_hub_detr_gives_the_features_of_timms_resnet(tmp_path, is_dilated):
    config_path, weights_path = (
        transformers.utils.cached_file("facebook/detr-resnet-50", name)
        for name in ("config.json", "model.safetensors")
    )
    with open(config_path) as file:
        (tmp_path / "config.json").write_text(
            json.dumps({**json.load(file), "dilation": is_dilated})
        )
    shutil.copy(weights_path, tmp_path / "model.safetensors")
    prefix = "model.backbone.conv_encoder.model."
    weights = {name.removeprefix(prefix): value for name, value in load_file(weights_path).items()}
    images = torch.randn(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    actual = load_detector(tmp_path, CLASSES).network.model.backbone.model(images).feature_maps[-1]
    assert actual.shape[2:] == ((6, 8) if is_dilated else (3, 4))
    expected = run_timm_resnet(weights, images, is_dilated=is_dilated)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("family", ["dino", "detr"])
def test_saved_model_with_its_adapter_gives_the_same_outputs(models, tmp_path, family):
    detector = load_detector(models[family], CLASSES)
    before = detector(*make_inputs())
    detector.add_adapter()
    torch.testing.assert_close(detector(*make_inputs()), before)
    randomize_weights(detector.adapter)
    save_detector(detector, tmp_path / "model", 800)
    after = detector(*make_inputs())
    assert not torch.equal(after[0], before[0])
    torch.testing.assert_close(load_detector(tmp_path / "model", CLASSES)(*make_inputs()), after)


@pytest.mark.parametrize("family", ["dino", "mm-dino", "detr"])
def test_saved_model_runs_with_auto_processor(models, tmp_path, family):
    detector = load_detector(models[family], CLASSES)
    save_detector(detector, tmp_path / "model", 120)
    processor = transformers.AutoProcessor.from_pretrained(tmp_path / "model")
    if family == "detr":
        loader, text = transformers.AutoModelForObjectDetection, {}
    else:
        loader, text = transformers.AutoModelForZeroShotObjectDetection, {"text": "moth. fish."}
    pixels = make_inputs()[0][:, :90, :120].repeat(1, 2, 2, 1)[:, :120, :160]
    inputs = processor(images=Image.fromarray(pixels[0].numpy()), **text, return_tensors="pt")
    actual = loader.from_pretrained(tmp_path / "model")(**inputs).pred_boxes
    expected = detector(pixels, torch.tensor([[160, 120]]))[1][-1]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def remove_decoder_weights(directory):
    weights = load_file(directory / "model.safetensors")
    retained = {name: value for name, value in weights.items() if "decoder" not in name}
    save_file(retained, directory / "model.safetensors")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: (path / "config.json").unlink(), "config.json"),
        (lambda path: (path / "config.json").write_text('{"model_type": "vit"}'), "is vit"),
        (lambda path: (path / "model.safetensors").write_bytes(b"cut"), "cannot be loaded"),
        (lambda path: [file.unlink() for file in path.glob("tokenizer*")], "tokenizer"),
        (remove_decoder_weights, "weights are missing"),
    ],
)
def test_invalid_checkpoint_is_named(models, tmp_path, corrupt, message):
    directory = shutil.copytree(models["dino"], tmp_path / "invalid")
    corrupt(directory)
    with pytest.raises(RcodError, match=message) as error:
        load_detector(directory, CLASSES)
    assert str(error.value).startswith(str(directory))
