"""Tiny random checkpoints, saved to directories."""

import string

import torch
import transformers

WORDS = ["fish", "star", "moth", "stick", "insect", "raccoon", "st", "bernard"]


def build_tokenizer():
    """Return a tokenizer of words and letters. transformers assumes BERT's delimiter ids."""
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    special_tokens = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]"}
    tokens = {**dict(enumerate(WORDS + letters, 200)), **special_tokens, 1012: ".", 1029: "?"}
    vocabulary = {tokens.get(id, f"[unused{id}]"): id for id in range(1030)}
    return transformers.BertTokenizer(vocab=vocabulary)


def save_grounding_dino(directory, config_class="GroundingDinoConfig", tokenizer=None):
    tokenizer = tokenizer or build_tokenizer()
    torch.manual_seed(0)
    config = getattr(transformers, config_class)(
        backbone_config=transformers.SwinConfig(
            embed_dim=16,
            depths=[1, 2, 1, 1],
            num_heads=[1, 1, 2, 2],
            window_size=4,
            out_indices=[2, 3, 4],
        ),
        text_config=transformers.BertConfig(
            vocab_size=len(tokenizer),
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=64,
        ),
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        encoder_attention_heads=4,
        decoder_attention_heads=2,
        num_queries=20,
        init_std=0.15,  # the default gives such narrow layers near-zero outputs
    )
    transformers.AutoModelForZeroShotObjectDetection.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def save_detr(directory):
    torch.manual_seed(0)
    config = transformers.DetrConfig(
        # Under 16 channels, to cover the workaround for oneDNN's crash on narrow layers.
        backbone_config=transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4, out_features=["stage4"]
        ),
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        num_queries=20,
        id2label=dict(enumerate(["car", "cat", "dog", "stick insect"])),
    )
    transformers.DetrForObjectDetection(config).save_pretrained(directory)
    return directory
