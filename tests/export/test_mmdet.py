"""The configs, as mmengine reads them, compared with those that MMDetection ships."""

import random
import string
from importlib.metadata import distribution
from pathlib import Path

import pytest
from mmengine import Config
from pycocotools.coco import COCO

from coco_factory import CocoSplitBuilder
from rcod_data.errors import RcodError
from rcod_data.export import export_dataset
from rcod_data.formats.mmdet import count_prompt_tokens
from rcod_data.formats.wordpiece import count_bert_tokens
from rcod_data.sfr import build_sfr
from rcod_data.sources.class_lists import read_class_list

UPSTREAM_CONFIGS = {
    "glip_t": "glip/glip_atss_swin-t_fpn_dyhead_16xb2_ms-2x_funtune_coco.py",
    "glip_l": "glip/glip_atss_swin-l_fpn_dyhead_16xb2_ms-2x_funtune_coco.py",
    "grounding_dino_t": "grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py",
    "grounding_dino_b": "grounding_dino/grounding_dino_swin-b_finetune_16xb2_1x_coco.py",
}
NAMES = ['St. John\'s "fly"', "{{ fileDirname }}\\", "枯叶蝶"]


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("mmdet")
    categories = [{"id": 9 - index, "name": name} for index, name in enumerate(NAMES)]
    CocoSplitBuilder(root / "in", categories=categories).add_many(4).write()
    build_sfr(
        CocoSplitBuilder(root / "in", "test", categories=categories[::-1]).add_many(2).write()
    )
    export_dataset(root / "in", root / "out", format="mmdet")
    return (root / "out").rename(root / "Ada's export")


def flatten_config(value, path=""):
    if isinstance(value, dict):
        return {
            k: v for key in value for k, v in flatten_config(value[key], f"{path}.{key}").items()
        }
    return {path: value}


@pytest.mark.parametrize("name", UPSTREAM_CONFIGS)
def test_config_finds_its_files_and_lists_their_classes_in_order(export_directory, name):
    config = Config.fromfile(export_directory / f"{name}.py")
    train = config.train_dataloader.dataset
    train = train.get("dataset", train)
    assert (train.ann_file, config.val_dataloader) == ("train_sfr.json", None)
    assert config.classes == ("枯叶蝶", "{{ fileDirname }}\\", 'St John\'s "fly"')
    for dataset in (train, config.test_dataloader.dataset):
        root = Path(dataset.data_root)
        coco = COCO(root / dataset.ann_file)
        categories = coco.loadCats(coco.getCatIds(catNms=dataset.metainfo.classes))
        assert tuple(category["name"] for category in categories) == config.classes
        for image in coco.imgs.values():
            assert (root / dataset.data_prefix.img / image["file_name"]).is_file()
    assert Path(config.test_evaluator.ann_file).samefile(export_directory / "test.json")
    assert config.test_evaluator.outfile_prefix == f"work_dirs/{name}/test"


@pytest.mark.parametrize("name", UPSTREAM_CONFIGS)
def test_network_checkpoint_and_pipelines_are_those_of_mmdetection(export_directory, name):
    config = Config.fromfile(export_directory / f"{name}.py")
    upstream = Config.fromfile(
        distribution("mmdet").locate_file(f"mmdet/.mim/configs/{UPSTREAM_CONFIGS[name]}")
    )
    expected = flatten_config(upstream.model) | {".bbox_head.num_classes": 3}
    assert {key: expected[key] for key in flatten_config(config.model)} == flatten_config(
        config.model
    )
    assert config.load_from == upstream.load_from
    for pipeline in ("train_pipeline", "test_pipeline"):
        for step, upstream_step in zip(config[pipeline], upstream[pipeline], strict=True):
            assert all(step[key] == upstream_step[key] for key in step if key != "meta_keys")


@pytest.mark.parametrize(
    ("parameter", "factor"),
    [
        ("backbone.stages.0.blocks.0.norm1.weight", 0.08),
        ("backbone.stages.0.blocks.0.attn.w_msa.relative_position_bias_table", 0.08),
        ("neck.convs.0.conv.weight", 0.08),
        ("language_model.language_backbone.body.model.embeddings.word_embeddings.weight", 0),
        ("bbox_head.cls_branches.0.bias", 1),
    ],
)
def test_agp_scales_only_backbone_and_neck(export_directory, parameter, factor):
    torch = pytest.importorskip("torch")
    from mmengine.optim import DefaultOptimWrapperConstructor

    model = module = torch.nn.Module()
    *parents, leaf = parameter.split(".")
    for parent in parents:
        module.add_module(parent, module := torch.nn.Module())
    module.register_parameter(leaf, torch.nn.Parameter(torch.ones(1)))
    config = Config.fromfile(export_directory / "grounding_dino_t.py")
    paramwise_config = config.optim_wrapper.pop("paramwise_cfg")
    optimizer = DefaultOptimWrapperConstructor(config.optim_wrapper, paramwise_config)(
        model
    ).optimizer
    assert optimizer.param_groups[0]["lr"] == pytest.approx(factor * config.learning_rate)


def test_token_counts_equal_those_of_the_bert_tokenizer():
    transformers = pytest.importorskip("transformers")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    except OSError:
        pytest.skip("BERT's tokenizer cannot be downloaded")
    generator, alphabet = (
        random.Random(0),
        string.printable + "éÅñß枯叶ж한ガ—«😀\u200b\xa0" + "aeiost" * 9,
    )
    texts = ["".join(generator.choices(alphabet, k=20)) for _ in range(500)] + ["x" * 101, *NAMES]
    assert list(map(count_bert_tokens, texts)) == [len(tokenizer.tokenize(text)) for text in texts]
    for benchmark in ("cod10k", "nc4k", "camo"):
        names = read_class_list(benchmark).names
        assert count_prompt_tokens(names) == len(tokenizer.encode(". ".join(names) + ".")) <= 256


@pytest.mark.parametrize("token_count", [256, 257])
def test_prompt_over_256_tokens_is_rejected(tmp_path, token_count):
    categories = [
        {"id": 1, "name": "crab (removed)"},
        {"id": 2, "name": "owl " * (token_count - 5)},
    ]
    dataset = CocoSplitBuilder(tmp_path / "in", categories=categories).add_many(2).write()
    if token_count == 256:
        assert export_dataset(dataset, tmp_path / "out", format="mmdet").classes == 2
    else:
        with pytest.raises(RcodError, match="257 tokens"):
            export_dataset(dataset, tmp_path / "out", format="mmdet")
        assert not (tmp_path / "out/train.json").exists()
