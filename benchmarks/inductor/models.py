"""Training steps of several kinds of model, with random weights and few layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor


class Step(NamedTuple):
    loss: Callable[..., Tensor]
    inputs: Sequence[Tensor]
    weights: Sequence[Tensor]  # what gets gradients


class Scale(NamedTuple):
    device: str = "cuda"
    dtype: torch.dtype = torch.bfloat16
    shrink: int = 1  # divides the batch


def _language_model(name: str, family: str, scale: Scale, **sizes: object) -> Step:
    import transformers

    config = getattr(transformers, f"{family}Config")(**sizes)
    net = getattr(transformers, name)(config).to(scale.device, scale.dtype)
    words = min(config.vocab_size, 30000)
    tokens = torch.randint(words, (max(32 // scale.shrink, 1), 512), device=scale.device)
    return Step(lambda x: net(input_ids=x, labels=x).loss, [tokens], [*net.parameters()])


def _image_model(name: str, scale: Scale, **sizes: object) -> Step:
    import timm

    net = timm.create_model(name, **sizes).to(scale.device, scale.dtype)
    images = torch.randn(max(128 // scale.shrink, 2), 3, 224, 224).to(scale.device, scale.dtype)
    return Step(lambda x: net(x).float().square().mean(), [images], [*net.parameters()])


def _flex_attention(scale: Scale, heads: int = 16, length: int = 4096) -> Step:
    """A sliding window with a linear bias. On a CPU, PyTorch has no backward pass for it."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def loss(*operands: Tensor) -> Tensor:
        result = flex_attention(*operands, lambda s, b, h, q, k: s + (k - q) * 0.01, mask)
        return result.float().square().mean()

    mask = create_block_mask(
        lambda b, h, q, k: (q >= k) & (q - k < 1024), None, None, length, length, scale.device
    )
    shape = max(4 // scale.shrink, 1), heads, length, 128
    trains = scale.device != "cpu"
    operands = [
        torch.randn(shape, device=scale.device, dtype=scale.dtype, requires_grad=trains)
        for _ in range(3)
    ]
    return Step(loss, operands, operands if trains else [])


MODELS: dict[str, Callable[[Scale], Step]] = {
    "llama": partial(
        _language_model,
        "LlamaForCausalLM",
        "Llama",
        num_hidden_layers=2,
        hidden_size=2048,
        intermediate_size=5632,
        num_attention_heads=16,
        num_key_value_heads=4,
        use_cache=False,
    ),
    "bert": partial(_language_model, "BertForMaskedLM", "Bert", num_hidden_layers=2),
    "gpt2": partial(_language_model, "GPT2LMHeadModel", "GPT2", n_layer=2, use_cache=False),
    "t5": partial(
        _language_model,
        "T5ForConditionalGeneration",
        "T5",
        num_layers=1,
        decoder_start_token_id=0,
        use_cache=False,
    ),
    "flex": _flex_attention,
    "resnet18": partial(_image_model, "resnet18"),
    "mobilenet": partial(_image_model, "mobilenetv3_small_100"),
    "convnext": partial(_image_model, "convnext_tiny", depths=(1, 1, 1, 1)),
    "vit": partial(_image_model, "vit_base_patch16_224", depth=2),
    "swin": partial(_image_model, "swin_tiny_patch4_window7_224", depths=(2, 2), num_heads=(3, 6)),
}
