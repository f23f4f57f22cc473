"""The attention block that the Set Transformer is made of."""

from torch import Tensor, nn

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
        """Let `asking`, (batch, m, inputs), attend to `rows`, (batch, n, inputs). Return (batch, m, 128)."""
        queries = self.query(asking)
        keys = self.key(rows)
        values = self.value(rows)
        queries, keys, values = map(_split_heads, (queries, keys, values))
        # Scaled by the full width and not a head's, as in Lee's code.
        attention = (queries @ keys.transpose(2, 3) * WIDTH**-0.5).softmax(3)
        attended = self.norm_attended(_join_heads(queries + attention @ values))
        return self.norm_output(attended + self.linear(attended).relu())


def _split_heads(rows: Tensor) -> Tensor:
    """Turn (batch, rows, 128) into (batch, heads, rows, 32)."""
    return rows.unflatten(2, (HEADS, -1)).transpose(1, 2)


def _join_heads(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)
