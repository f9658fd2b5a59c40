"""Our network beside transformers and TransformerLens, which get its weights by export.

Every side has float32, no dropout, fused AdamW, one thread and the same allocator settings.
"""

from argparse import Namespace
from collections.abc import Callable
from copy import copy
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.callbacks import head_scores
from emergence.datamodules import Documents, Stream
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.adapters.huggingface.export import export
from emergence.lightning_modules.sites import Trace
from emergence.training.process import keep_freed_memory
from timing import TURNS, Result, lowest, race, seconds

STREAM, BATCH = Stream(Documents(context=128)), 16
SIZE = {"layers": 4, "width": 128, "heads": 4, "weight_std": 0.02, "embedding_std": 0.02}
STYLES = {
    "GPT-2": {"mlp": "gelu_tanh", "tied": True},
    "Llama": {"mlp": "swiglu", "positions": "rotary", "norm": "rms", "bias": False},
}

keep_freed_memory()


def _ours(style: str, device: str = "cpu") -> Transformer:
    torch.manual_seed(0)
    return Transformer(STREAM.shape, **SIZE, **STYLES[style]).to(device)


@cache
def _exported(style: str, home: Path) -> str:
    export(_ours(style).eval(), STREAM, home / style)
    return str(home / style)


def _lens(style: str, options: Namespace) -> nn.Module:
    from transformer_lens.model_bridge import TransformerBridge

    folder = _exported(style, options.run_dir)
    return TransformerBridge.boot_transformers(folder, device=options.device)


def _tokens(device: str) -> Tensor:
    return torch.as_tensor(STREAM.windows("train", np.arange(BATCH)).tokens, device=device).long()


def _step(model: nn.Module, logits: Callable[[Tensor], Tensor], device: str) -> Callable[[], None]:
    optimizer, tokens = torch.optim.AdamW(model.train().parameters(), fused=True), _tokens(device)

    def step() -> None:
        functional.cross_entropy(logits(tokens).flatten(0, 1), tokens.roll(-1).ravel()).backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.get_device_module(device).synchronize()

    return step


def _train_race(style: str, peer: nn.Module, logits: Callable, device: str) -> Result:
    ours, tokens = _ours(style, device), _tokens(device)
    peer.train()
    torch.testing.assert_close(ours(tokens), logits(tokens), atol=1e-4, rtol=0)
    return race(style, _step(ours, ours, device), _step(peer, logits, device))


def train_vs_transformers(options: Namespace) -> Result:
    from transformers import AutoModelForCausalLM

    def one(style: str) -> Result:
        peer = AutoModelForCausalLM.from_pretrained(_exported(style, options.run_dir))
        peer.to(options.device)
        return _train_race(style, peer, lambda x: peer(x, use_cache=False).logits, options.device)

    return lowest(list(map(one, STYLES)))


def train_vs_transformer_lens(options: Namespace) -> Result:
    peers = {style: _lens(style, options) for style in STYLES}
    return lowest([_train_race(style, peer, peer, options.device) for style, peer in peers.items()])


def head_scores_vs_transformer_lens(options: Namespace) -> Result:
    """The same scores by the same code, from our sites and from its cache."""
    rng, period = np.random.default_rng(0), 50
    ids = np.tile([rng.choice(1000, period, replace=False) for _ in range(100)], 2)
    tokens = torch.as_tensor(ids, device=options.device)

    def one(style: str) -> Result:
        ours, peer = _ours(style, options.device).eval(), _lens(style, options).eval()

        def run(chunk: Tensor, read: list[str]) -> Trace:
            trace = Trace(ours.layer_sites, range(ours.layers), read)
            trace.logits, cache = peer.run_with_cache(chunk)
            for site, layer in product(read, range(ours.layers)):
                trace.visit(site, layer, cache[f"blocks.{layer}.attn.hook_{site}"])
            return trace

        through_lens = copy(ours)
        through_lens.run = run
        own, theirs = (partial(head_scores, model, tokens) for model in (ours, through_lens))
        torch.testing.assert_close(own(), theirs(), atol=1e-4, rtol=1e-3)
        return race(style, own, theirs, turns=5)

    return lowest(list(map(one, STYLES)))


def share_of_peak(options: Namespace) -> Result:
    """Training's model FLOPs a second, over the faster of torch's two ways to multiply matrices."""
    side, device = 1024 if options.device == "cpu" else 8192, options.device
    matrix, model = torch.randn(side, side, device=device), _ours("Llama", device)
    images = matrix.view(16, -1, 1, side).permute(0, 3, 1, 2)
    products = [
        lambda: (matrix @ matrix)[0, 0].item(),
        lambda: functional.conv2d(images, matrix[..., None, None])[0, 0, 0, 0].item(),
    ]
    step, work = _step(model, model, device), model.flops_per_token() * _tokens(device).numel()
    step()
    rates = [
        (work / seconds(step), *(2 * side**3 / seconds(product) for product in products))
        for _ in range(TURNS)
    ]
    ours, plain, convolved = (median(each) / 1e9 for each in zip(*rates, strict=True))
    detail = f"GFLOP/s: training {ours:.0f}, product {plain:.0f}, 1 × 1 convolution {convolved:.0f}"
    return Result([own / max(peaks) for own, *peaks in rates], detail)
