"""Trains a small Llama on FlagGems' kernels, and compares each step with PyTorch's on the host.

    PYTHONPATH=FLAGGEMS/src anytile run --as h100 conformance/llama.py

It needs transformers, and what FlagGems needs.
"""

import copy

import flag_gems
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from anytile import runtime

_STEPS = 2
# FlagGems' kernel reads its gradient as contiguous, and that of `torch.cat` is not.
_WRONG = ["slice_backward"]


def _train(model: torch.nn.Module, tokens: torch.Tensor) -> list[torch.Tensor]:
    """Each step's loss and gradients."""
    optimiser, results = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(_STEPS):
        optimiser.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        results += [loss.detach().cpu(), *(x.grad.cpu() for x in model.parameters())]
        optimiser.step()
    return results


def main() -> None:
    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 128}
    config = LlamaConfig(
        **sizes, num_hidden_layers=2, num_attention_heads=4, attn_implementation="eager"
    )
    model, tokens = LlamaForCausalLM(config), torch.randint(128, (2, 16))
    on_gpu = copy.deepcopy(model).cuda(), tokens.cuda()
    expected, kernels = _train(model, tokens), set()

    def note(variant, sizes, make):
        kernels.add(variant.function.name)
        return make()

    with flag_gems.use_gems(exclude=_WRONG), runtime.watching(note):
        found = _train(*on_gpu)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert any("backward" in name for name in kernels), kernels
    print(f"{_STEPS} steps on {len(kernels)} kernels match PyTorch's losses and gradients")


if __name__ == "__main__":
    main()
