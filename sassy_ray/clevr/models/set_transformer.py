"""The Set Transformer (Lee et al. 2019): a reasoner to which the order of a table's rows means nothing."""

import torch
from torch import Tensor, nn

from sassy_ray.clevr.models.attention import WIDTH, AttentionBlock
from sassy_ray.clevr.models.fast_set_transformer import CoinDropout, SeedPooling
from sassy_ray.clevr.scenes.objects import FEATURES
from sassy_ray.models.fast import FAST_FORMS, FastForm


class SetTransformer(nn.Module):
    """The paper's reasoner. It takes object tables, (batch, rows, 19), to a logit for each class.

    Parameters
    ----------
    classes
        The number of classes.

    Example
    -------
    >>> SetTransformer(3)(torch.zeros(2, 10, 19)).shape
    torch.Size([2, 3])
    """

    report_title = "Set Transformer"

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList([AttentionBlock(FEATURES), AttentionBlock(WIDTH)])
        # Lee's "seed vector": the learned query that pools the rows.
        self.seed = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, 1, WIDTH)))
        self.pool = AttentionBlock(WIDTH)
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, tables: Tensor) -> Tensor:
        rows = tables
        for block in self.blocks:
            rows = block(rows, rows)
        pooled = self.pool(self.seed.expand(rows.shape[0], -1, -1), self.dropout(rows))
        return self.head(self.dropout(pooled[:, 0]))


def _speed_up(transformer: SetTransformer) -> None:
    """Swap in the cheaper layers, in place. It takes the same inputs as before, and keeps its state dict."""
    transformer.pool.__class__ = SeedPooling
    transformer.dropout.__class__ = CoinDropout


FAST_FORMS[SetTransformer] = FastForm(SetTransformer, _speed_up)
