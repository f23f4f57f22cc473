"""The Set Transformer with cheaper pooling and cheaper dropout."""

import torch
from torch import Tensor, nn

from sassy_ray.clevr.models.set_transformer import HEADS, WIDTH, AttentionBlock, SetTransformer


class SeedPooling(AttentionBlock):
    """Attention for one query that the whole batch shares, which needs no key or value for each row.

    The query goes back through the keys' projection, and the rows are mixed before the values' projection.
    The keys' bias adds the same to every score, so the softmax ignores it and it gets no gradient.
    """

    def forward(self, asking: Tensor, rows: Tensor) -> Tensor:
        query = self.query(asking[0])  # (1, 128)
        key, value = (linear.weight.view(HEADS, -1, WIDTH) for linear in (self.key, self.value))
        probes = (query.view(HEADS, 1, -1) @ key)[:, 0] * WIDTH**-0.5  # (heads, 128)
        mixed = (rows @ probes.T).softmax(1).mT @ rows  # (batch, heads, 128)
        values = (mixed.transpose(0, 1) @ value.mT).transpose(0, 1).flatten(1) + self.value.bias
        attended = self.norm_attended(query + values)[:, None]
        return self.norm_output(attended + self.linear(attended).relu())


class CoinDropout(nn.Dropout):
    """Dropout of a half that takes eight decisions from each random number, where PyTorch's CPU takes one."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and inputs.is_cpu and self.p == 0.5 and inputs.numel() % 8 == 0):
            return super().forward(inputs)
        noise = torch.empty(inputs.numel() // 8, dtype=torch.int64).random_().view(torch.uint8)
        zero_or_two = noise.bitwise_and_(2).view(inputs.shape)
        return inputs * zero_or_two.to(inputs.dtype)


def speed_up(transformer: SetTransformer) -> None:
    """Change `transformer` in place. It takes the same inputs as before, and keeps its state dict."""
    transformer.pool.__class__ = SeedPooling
    transformer.dropout.__class__ = CoinDropout
