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
from tempfile import mkdtemp

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from emergence.callbacks import head_scores
from emergence.config.cli import FitCLI
from emergence.datamodules import Documents, Stream
from emergence.lightning_modules import Transformer
from emergence.lightning_modules.adapters.huggingface.export import export
from emergence.lightning_modules.sites import Trace
from emergence.training.process import keep_freed_memory
from timing import TURNS, Result, fastest, lowest, race, seconds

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


def _step(
    model: nn.Module, logits: Callable[[Tensor], Tensor], tokens: Tensor, bf16: bool = False
) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(model.train().parameters(), fused=True)

    def step() -> None:
        with torch.autocast(tokens.device.type, torch.bfloat16, bf16):
            loss = functional.cross_entropy(logits(tokens).flatten(0, 1), tokens.roll(-1).ravel())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.get_device_module(tokens.device).synchronize()

    return step


def _both_ways(model: nn.Module, logits: Callable, tokens: Tensor, bf16: bool = False) -> dict:
    ways = {"eager": logits, "compiled": torch.compile(logits, dynamic=False)}
    return {name: _step(model, each, tokens, bf16) for name, each in ways.items()}


def _best_against_transformers(
    name: str, ours: Transformer, stream: Stream, tokens: Tensor, home: Path, bf16: bool = False
) -> tuple[Result, Callable[[], None]]:
    """Race each side at its best, eager or compiled. Also return our step."""
    from transformers import AutoModelForCausalLM

    export(ours.eval(), stream, folder := Path(mkdtemp(dir=home), "model"))
    peer = AutoModelForCausalLM.from_pretrained(folder).to(tokens.device).train()

    def theirs(tokens: Tensor) -> Tensor:
        return peer(tokens, use_cache=False).logits

    ours.to(tokens.device).train()
    torch.testing.assert_close(ours(tokens[:1]), theirs(tokens[:1]), atol=1e-4, rtol=0)
    own, other = _both_ways(ours, ours, tokens, bf16), _both_ways(peer, theirs, tokens, bf16)
    best, their_best = fastest(own), fastest(other)
    return race(f"{name}, {best} against {their_best}", own[best], other[their_best]), own[best]


def train_vs_transformers(options: Namespace) -> Result:
    tokens, home = _tokens(options.device), options.run_dir
    return lowest(
        [_best_against_transformers(s, _ours(s), STREAM, tokens, home)[0] for s in STYLES]
    )


def _shipped(
    config: str, windows: int, device: str, **changes: int
) -> tuple[Transformer, Stream, Tensor]:
    """A shipped config's network and data, and a batch."""
    built = FitCLI(
        [f"--config={config}", *(f"--model.network.{n}={v}" for n, v in changes.items())]
    ).build()
    tokens = torch.as_tensor(built.data.windows("train", np.arange(windows)).tokens, device=device)
    return built.model.network(built.data.shape), built.data, tokens.long()


def compiled_vs_eager(options: Namespace) -> Result:
    quick, _, tokens = _shipped("quick", 32, options.device)
    cases = {style: (_ours(style), _tokens(options.device)) for style in STYLES}
    cases["quick"] = quick, tokens
    ways = {n: _both_ways(model.to(own.device), model, own) for n, (model, own) in cases.items()}
    return lowest([race(name, own["compiled"], own["eager"]) for name, own in ways.items()])


def published_llama(options: Namespace) -> Result:
    """`paper/hierarchy`'s network in bf16. A CPU rehearses it with one layer, in float32."""
    on_gpu, device = options.device != "cpu", options.device
    ours, data, tokens = _shipped(
        "paper/hierarchy", 64 if on_gpu else 1, device, **({} if on_gpu else {"layers": 1})
    )
    result, step = _best_against_transformers("Llama", ours, data, tokens, options.run_dir, on_gpu)
    # The card's limit for this width is its speed on the network's largest product.
    kind = {"device": device, "dtype": torch.bfloat16 if on_gpu else torch.float32}
    left, right = (
        torch.randn(tokens.numel(), ours.width, **kind),
        torch.randn(ours.width, 8 * ours.width, **kind),
    )
    limit = (
        20
        * left.numel()
        * right.shape[1]
        / seconds(lambda: [left @ right for _ in range(10)][-1][0, 0].item())
    )
    speed = tokens.numel() / seconds(step)
    share = speed * ours.flops_per_token() / limit
    detail = f"{speed:,.0f} tokens/s, {share:.0%} of that product's {limit / 1e12:.3g} TFLOP/s"
    return Result(result.ratios, f"{result.detail}; {detail}")


def train_vs_transformer_lens(options: Namespace) -> Result:
    tokens, results = _tokens(options.device), []
    for style in STYLES:
        ours, peer = _ours(style, options.device), _lens(style, options).train()
        torch.testing.assert_close(ours(tokens), peer(tokens), atol=1e-4, rtol=0)
        results.append(race(style, _step(ours, ours, tokens), _step(peer, peer, tokens)))
    return lowest(results)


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
    step, work = (
        _step(model, model, _tokens(device)),
        model.flops_per_token() * _tokens(device).numel(),
    )
    step()
    rates = [
        (work / seconds(step), *(2 * side**3 / seconds(product) for product in products))
        for _ in range(TURNS)
    ]
    ours, plain, convolved = (median(each) / 1e9 for each in zip(*rates, strict=True))
    detail = f"GFLOP/s: training {ours:.0f}, product {plain:.0f}, 1 × 1 convolution {convolved:.0f}"
    return Result([own / max(peaks) for own, *peaks in rates], detail)
