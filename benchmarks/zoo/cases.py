"""The zoo's models. Each has the published shapes of its architecture, and random weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

F16, BF16 = torch.float16, torch.bfloat16


@dataclass
class Case:
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    dtype: torch.dtype
    #: Keywords that every call of the module gets.
    options: dict[str, Any] = field(default_factory=dict)
    #: For the inputs whose length or image size may change: those axes, with their names.
    free_axes: dict[str, dict[int, str]] = field(default_factory=dict)


class MainResult(torch.nn.Module):
    """A case's module, reduced to its first result."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.model, self.options = case.module, case.options

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        results = self.model(**inputs, **self.options)
        if isinstance(results, dict):
            results = list(results.values())
        return results if torch.is_tensor(results) else results[0]


def calibrated(module: torch.nn.Module, sample: torch.Tensor) -> torch.nn.Module:
    """Gives the batch norms one batch's statistics, so that activations stay in f16's range."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        module.train()(sample)
    return module


def from_timm(name: str, batch: int, side: int = 224, any_side: bool = True) -> Case:
    import timm

    module = calibrated(timm.create_model(name), torch.randn(8, 3, side, side))
    free_axes = {"x": {2: "height", 3: "width"}} if any_side else {}
    return Case(module, {"x": torch.randn(batch, 3, side, side)}, F16, free_axes=free_axes)


def from_transformers(name: str, **config: Any) -> Any:
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**config))


def prompts(batch: int, length: int, padded: bool = True) -> dict[str, torch.Tensor]:
    """If `padded`, each prompt is seven tokens shorter than the one before it."""
    inputs = {"input_ids": torch.randint(5, 1000, (batch, length))}
    if padded:
        padding = torch.arange(batch)[:, None] * 7 % (length // 2)
        inputs["attention_mask"] = (torch.arange(length) + padding < length).long()
    return inputs


def on_text(
    module: torch.nn.Module, inputs: dict[str, torch.Tensor], dtype: torch.dtype, **options: Any
) -> Case:
    return Case(module, inputs, dtype, options, {name: {1: "tokens"} for name in inputs})


def whisper() -> Case:
    model = from_transformers(
        "WhisperModel",
        d_model=768,
        encoder_layers=12,
        encoder_attention_heads=12,
        encoder_ffn_dim=3072,
        decoder_layers=1,
        decoder_attention_heads=12,
    )
    return Case(model.encoder, {"input_features": torch.randn(4, 80, 3000)}, F16)


def t5() -> Case:
    sizes = {"d_model": 768, "d_ff": 2048, "num_layers": 12, "num_heads": 12}
    model = from_transformers("T5EncoderModel", feed_forward_proj="gated-gelu", **sizes)
    return on_text(model, prompts(8, 512), BF16)


def gpt2() -> Case:
    model = from_transformers("GPT2LMHeadModel")
    return on_text(model, prompts(1, 1024, padded=False), F16, use_cache=False)


def qwen3() -> Case:
    model = from_transformers(
        "Qwen3Model",
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=128,
    )
    return on_text(model, prompts(4, 512), BF16, use_cache=False)


def sd15_unet() -> Case:
    import diffusers

    inputs = {
        "sample": torch.randn(2, 4, 64, 64),
        "timestep": torch.full((2,), 500),
        "encoder_hidden_states": torch.randn(2, 77, 768),
    }
    model = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    return Case(model, inputs, F16, {"return_dict": False})


def dit() -> Case:
    import diffusers

    inputs = {
        "hidden_states": torch.randn(8, 4, 32, 32),
        "timestep": torch.full((8,), 500),
        "class_labels": torch.arange(8),
    }
    return Case(diffusers.DiTTransformer2DModel(), inputs, BF16, {"return_dict": False})


def segformer() -> Case:
    model = from_transformers(
        "SegformerForSemanticSegmentation",
        hidden_sizes=[64, 128, 320, 512],
        depths=[3, 4, 6, 3],
        decoder_hidden_size=768,
        num_labels=150,
    )
    calibrated(model, torch.randn(2, 3, 256, 256))
    return Case(model, {"pixel_values": torch.randn(4, 3, 512, 512)}, F16)


def wav2vec2() -> Case:
    return Case(from_transformers("Wav2Vec2Model"), {"input_values": torch.randn(4, 160000)}, F16)


def sd_vae_decoder() -> Case:
    from diffusers.models.autoencoders.vae import Decoder

    model = Decoder(
        in_channels=4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
    )
    return Case(model, {"sample": torch.randn(1, 4, 64, 64)}, F16)


def gemma2() -> Case:
    """Six layers of Gemma 2 2B. Only its eager attention has the soft cap."""
    model = from_transformers(
        "Gemma2Model", vocab_size=4096, num_hidden_layers=6, attn_implementation="eager"
    )
    return on_text(model, prompts(2, 1024), BF16, use_cache=False)


def clip_text() -> Case:
    return on_text(from_transformers("CLIPTextModel"), prompts(32, 77, padded=False), F16)


def conformer() -> Case:
    model = from_transformers(
        "Wav2Vec2BertModel",
        hidden_size=512,
        num_hidden_layers=8,
        num_attention_heads=8,
        intermediate_size=2048,
    )
    return Case(model, {"input_features": torch.randn(8, 500, 160)}, F16)


def deeplab() -> Case:
    from torchvision.models.segmentation import deeplabv3_resnet50

    model = calibrated(deeplabv3_resnet50(weights_backbone=None), torch.randn(4, 3, 256, 256))
    return Case(model, {"x": torch.randn(2, 3, 520, 520)}, F16)


def lraspp() -> Case:
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    model = calibrated(
        lraspp_mobilenet_v3_large(weights_backbone=None), torch.randn(4, 3, 256, 256)
    )
    return Case(model, {"input": torch.randn(8, 3, 512, 512)}, F16)


def pythia() -> Case:
    sizes = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
    model = from_transformers("GPTNeoXModel", num_hidden_layers=12, **sizes)
    return on_text(model, prompts(8, 512), F16, use_cache=False)


def moonshine() -> Case:
    encoder = from_transformers("MoonshineModel", decoder_num_hidden_layers=1).encoder
    return Case(encoder, {"input_values": torch.randn(8, 160000)}, F16)


def sd3() -> Case:
    """Eight of Stable Diffusion 3's blocks."""
    import diffusers

    inputs = {
        "hidden_states": torch.randn(2, 16, 64, 64),
        "encoder_hidden_states": torch.randn(2, 154, 4096),
        "pooled_projections": torch.randn(2, 2048),
        "timestep": torch.full((2,), 500),
    }
    return Case(diffusers.SD3Transformer2DModel(num_layers=8), inputs, BF16, {"return_dict": False})


Cases = dict[str, Callable[[], Case]]

MAIN: Cases = {
    "vit-b16-b32": lambda: from_timm("vit_base_patch16_224", 32, any_side=False),
    "convnext-t-b32": lambda: from_timm("convnext_tiny", 32),
    "efficientnet-b0-b32": lambda: from_timm("efficientnet_b0", 32),
    "mobilenetv3-b1": lambda: from_timm("mobilenetv3_large_100", 1),
    "swin-t-b32": lambda: from_timm("swin_tiny_patch4_window7_224", 32, any_side=False),
    "whisper-small-encoder-b4": whisper,
    "t5-base-encoder-b8": t5,
    "modernbert-b16": lambda: on_text(from_transformers("ModernBertModel"), prompts(16, 512), BF16),
    "gpt2-prompt-b1": gpt2,
    "qwen3-0.6b-prompt-b4": qwen3,
    "sd15-unet-b2": sd15_unet,
    "dit-xl-b8": dit,
}

#: Further architectures whose profiles also guided the kernels and their policies.
FURTHER: Cases = {
    "regnety-3.2gf-b32": lambda: from_timm("regnety_032", 32),
    "resnext50-b32": lambda: from_timm("resnext50_32x4d", 32),
    "segformer-b2-b4": segformer,
    "wav2vec2-base-b4": wav2vec2,
    "sd-vae-decoder-b1": sd_vae_decoder,
    "gemma2-prompt-b2": gemma2,
    "clip-text-b32": clip_text,
    "w2v-bert-conformer-b8": conformer,
    "deeplabv3-resnet50-b2": deeplab,
    "densenet121-b32": lambda: from_timm("densenet121", 32),
}

#: These were first timed after all tuning had ended.
HELD_OUT: Cases = {
    "dla60-b32": lambda: from_timm("dla60", 32, any_side=False),
    "lraspp-mobilenetv3-b8": lraspp,
    "pythia-160m-prompt-b8": pythia,
    "moonshine-tiny-encoder-b8": moonshine,
    "sd3-transformer-b2": sd3,
}

ALL: Cases = MAIN | FURTHER | HELD_OUT
