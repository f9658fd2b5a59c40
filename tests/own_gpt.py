"""A GPT as a user would write it. It imports nothing of ours."""

import lightning as L
import torch
from torch import nn
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.softmax = heads, nn.Softmax(-1)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def scores_and_values(self, x):
        query, key, value = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        return (query @ key.mT / query.shape[-1] ** 0.5).masked_fill(future, -torch.inf), value

    def forward(self, x):
        scores, value = self.scores_and_values(x)
        return self.out((self.softmax(scores) @ value).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        x = x + self.attention(self.first(x))
        return x + self.mlp(self.second(x))


class Gpt(nn.Module):
    def __init__(self, words, context, width=16, heads=2, layers=2):
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.positions = nn.Parameter(torch.randn(context, width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


class Training(L.LightningModule):
    def __init__(self, words, context, rate=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.net = Gpt(words, context)

    def training_step(self, batch):
        logits = self.net(batch["inputs"])
        return functional.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.rate)


SITES = {
    "resid_pre": "blocks.{layer}:input",
    "scores": "blocks.{layer}.attention.softmax:input",
    "pattern": "blocks.{layer}.attention.softmax",
    "z": "blocks.{layer}.attention.out:input",
    "attn_out": "blocks.{layer}.attention",
    "mlp_out": "blocks.{layer}.mlp",
    "resid_post": "blocks.{layer}",
}
