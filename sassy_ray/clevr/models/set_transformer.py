"""The Set Transformer (Lee et al. 2019): a reasoner to which the order of a table's rows means nothing."""

import torch
from torch import Tensor, nn

from sassy_ray.clevr.scenes.objects import FEATURES

WIDTH = 128
HEADS = 4


class AttentionBlock(nn.Module):
    """Lee's multihead attention block: the residual is the projected query, and no projection follows."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.query = nn.Linear(inputs, WIDTH)
        self.key = nn.Linear(inputs, WIDTH)
        self.value = nn.Linear(inputs, WIDTH)
        self.norm_attended = nn.LayerNorm(WIDTH)
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.norm_output = nn.LayerNorm(WIDTH)

    def forward(self, asking: Tensor, rows: Tensor) -> Tensor:
        """(batch, m, inputs) attends to (batch, n, inputs), giving (batch, m, 128)."""
        queries, keys, values = (
            part.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for part in (self.query(asking), self.key(rows), self.value(rows))
        )
        # Scaled by the full width and not a head's, as in Lee's code.
        attention = (queries @ keys.transpose(2, 3) * WIDTH**-0.5).softmax(3)
        attended = self.norm_attended((queries + attention @ values).transpose(1, 2).flatten(2))
        return self.norm_output(attended + self.linear(attended).relu())


class SetTransformer(nn.Module):
    """Tables, (batch, rows, 19), to logits."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList([AttentionBlock(FEATURES), AttentionBlock(WIDTH)])
        self.seed = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, 1, WIDTH)))
        self.pool = AttentionBlock(WIDTH)
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, tables: Tensor) -> Tensor:
        rows = tables
        for block in self.blocks:
            rows = block(rows, rows)
        pooled = self.pool(self.seed.expand(len(rows), -1, -1), self.dropout(rows))
        return self.head(self.dropout(pooled[:, 0]))
