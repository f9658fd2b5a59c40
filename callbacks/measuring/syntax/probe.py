"""Fit linear maps under which squared distances between word vectors are tree distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

RATE = 0.5
"""The relative learning rate: Adam's first step changes a projected word by about this share."""


@dataclass
class ProbeBatch:
    """Sentences to fit on, padded to one length.

    Attributes:
        vectors: [probe, sentence, word, width], as `centred` gives them.
        gold: Tree distances, [sentence, word, word].
        present: [sentence, word]: false at padding.
    """

    vectors: Tensor
    gold: Tensor
    present: Tensor


def centred(vectors: Tensor, present: Tensor) -> Tensor:
    """Subtract each sentence's mean from vectors [probe, sentence, word, width]; padding gets 0."""
    weights = present[..., None].to(vectors.dtype)
    mean = (vectors * weights).sum(-2, keepdim=True) / weights.sum(-2, keepdim=True)
    return (vectors - mean) * weights


def squared_distances(vectors: Tensor, maps: Tensor) -> Tensor:
    """‖B(h_i - h_j)‖² as [probe, fit, sentence, word, word], for B [probe, fit, width, rank]."""
    # Unlike a broadcast product, einsum makes no copy of the vectors for each fit.
    points = torch.einsum("pswd,pfdr->pfswr", vectors, maps)
    products = points @ points.transpose(-1, -2)
    norms = products.diagonal(dim1=-1, dim2=-2)
    return norms[..., None] + norms[..., None, :] - 2 * products


def sentence_losses(batch: ProbeBatch, maps: Tensor) -> Tensor:
    """The mean absolute error over each sentence's pairs of words, [probe, fit, sentence]."""
    share = batch.present / batch.present.sum(-1, keepdim=True)
    errors = (squared_distances(batch.vectors, maps) - batch.gold).abs()
    return (errors * (share[:, :, None] * share[:, None])).sum((-1, -2))


def fit_maps(batches: Sequence[ProbeBatch], rank: int, steps: int, refits: int) -> Tensor:
    """Fit independent maps [probe, fit, width, rank] with Adam, at a rate that decays to 0.

    The first fit weights all sentences equally. The `refits` after it weight them at random (the
    Bayesian bootstrap), and so vary as fits to other sentences would.

    The optimisation runs in whitened coordinates. That does not change which maps can be found, but
    makes the fit independent of the scale of the activations. In a trained model, a few
    high-variance directions would otherwise hide the others, and the score would be low only
    because the fit had too few steps.
    """
    whitening = _whitening(batches)
    whitened = partial(torch.einsum, "pvw,pfwr->pfvr", whitening)
    probes, width, _ = whitening.shape
    rank, generator = min(rank, width), torch.Generator().manual_seed(0)
    size = (width * rank) ** -0.5
    start = torch.randn(width, rank, generator=generator) * size
    weights = start.to(whitening).repeat(probes, 1 + refits, 1, 1).requires_grad_()
    optimizer = torch.optim.Adam([weights], betas=(0.9, 0.99))
    passes = -(-steps // len(batches))
    order = torch.cat([torch.randperm(len(batches), generator=generator) for _ in range(passes)])
    emphases = [whitening.new_ones(1 + refits, len(batch.gold)) for batch in batches]
    for each in emphases:
        each[1:] = torch.empty(each[1:].shape).exponential_(generator=generator)
    with torch.enable_grad():
        for step, index in enumerate(order[:steps].tolist()):
            optimizer.param_groups[0]["lr"] = RATE * size * (1 - step / steps)
            optimizer.zero_grad()
            losses = sentence_losses(batches[index], whitened(weights))
            (losses * emphases[index]).sum().backward()
            optimizer.step()
    return whitened(weights.detach())


def _whitening(batches: Sequence[ProbeBatch]) -> Tensor:
    flat = (batch.vectors.flatten(1, 2).double() for batch in batches)
    moments = sum((vectors.transpose(1, 2) @ vectors for vectors in flat), torch.tensor(0.0))
    words = sum(int(batch.present.sum()) for batch in batches)
    covariance = moments / words
    variance = covariance.diagonal(dim1=1, dim2=2)
    # A column whose variance is only rounding error has no signal, and must not be scaled up.
    scale = torch.where(variance > 1e-10 * variance.amax(1, keepdim=True), variance.rsqrt(), 0)
    correlation = (covariance * scale[:, :, None] * scale[:, None]).nan_to_num(0, 0, 0)
    values, directions = torch.linalg.eigh(correlation)
    # With few words for the width, low-variance directions are noise. The ridge keeps them from
    # being amplified.
    ridge = values.shape[1] / words
    root = (directions * (values[:, None] + ridge).rsqrt()) @ directions.transpose(1, 2)
    return (scale[:, :, None] * root).float()
