"""Cheaper pooling and cheaper dropout, which the Set Transformer trains with."""

import torch
from torch import Tensor, nn

from sassy_ray.clevr.models.attention import HEADS, WIDTH, AttentionBlock


class SeedPooling(AttentionBlock):
    """Attention for one query that the whole batch shares, which needs no key or value for each row.

    The query goes back through the keys' projection, and the rows are mixed before the values' projection.
    The keys' bias adds the same to every score, so the softmax ignores it and it gets no gradient.
    """

    def forward(self, asking: Tensor, rows: Tensor) -> Tensor:
        query = self.query(asking[0])  # (1, 128)
        key_weight = self.key.weight.view(HEADS, -1, WIDTH)
        value_weight = self.value.weight.view(HEADS, -1, WIDTH)
        probes = (query.view(HEADS, 1, -1) @ key_weight)[:, 0] * WIDTH**-0.5  # (heads, 128)
        mixed = (rows @ probes.T).softmax(1).mT @ rows  # (batch, heads, 128)
        values = (mixed.transpose(0, 1) @ value_weight.mT).transpose(0, 1).flatten(1) + self.value.bias
        attended = self.norm_attended(query + values)[:, None]
        return self.norm_output(attended + self.linear(attended).relu())


class CoinDropout(nn.Dropout):
    """Dropout of a half that takes eight decisions from each random number, where PyTorch's CPU takes one."""

    def forward(self, inputs: Tensor) -> Tensor:
        applies = self.training and inputs.is_cpu and self.p == 0.5 and inputs.numel() % 8 == 0
        if not applies:
            return super().forward(inputs)
        random_bytes = torch.empty(inputs.numel() // 8, dtype=torch.int64).random_().view(torch.uint8)
        zero_or_two = random_bytes.bitwise_and_(2).view(inputs.shape)
        return inputs * zero_or_two.to(inputs.dtype)
