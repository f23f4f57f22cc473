"""Losses between unordered sets of objects."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.clevr.scenes.objects import COLUMNS, POSITION

ATTRIBUTE_COLUMNS = slice(POSITION.stop, None)
POSITION_WEIGHT = 4.0  # a table's unit is 8 of the scene's


def assignment(costs: Tensor) -> Tensor:
    """(..., objects, slots) -> the slot of each object, (..., objects), in the cheapest one-to-one match."""
    # A diverged run should be reported by its loss, not by the solver.
    flat = costs.detach().nan_to_num().flatten(0, -3).cpu().numpy()
    slots = np.stack([linear_sum_assignment(cost)[1] for cost in flat])
    return torch.from_numpy(slots).view(costs.shape[:-1]).to(costs.device)


def matched(costs: Tensor) -> Tensor:
    """Each object's cost in the cheapest match, (..., objects)."""
    return costs.gather(-1, assignment(costs)[..., None])[..., 0]


def table_costs(predicted: Tensor, true: Tensor) -> Tensor:
    """Two (images, 10, 19) tables -> the Huber loss of each true row against each slot, (images, 10, 10)."""
    slots, rows = torch.broadcast_tensors(predicted[:, None], true[:, :, None])
    return F.smooth_l1_loss(slots, rows, reduction="none").mean(-1)


def hungarian_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """The paper's loss, for each image. Empty rows are matched too, and pull their slots to zero."""
    return matched(table_costs(predicted, true)).mean(-1)


def log_probabilities(logits: Tensor) -> Tensor:
    """(..., 19) logits -> (..., 15), normalised within each attribute."""
    return torch.cat([logits[..., columns].log_softmax(-1) for columns in COLUMNS.values()], -1)


def object_loss(logits: Tensor, rows: Tensor) -> Tensor:
    """Cross-entropy on attributes plus distance in position, between rows that are already paired."""
    attributes = -(log_probabilities(logits) * rows[..., ATTRIBUTE_COLUMNS]).sum(-1)
    distance = (logits[..., POSITION].sigmoid() - rows[..., POSITION]).abs().sum(-1)
    return attributes + POSITION_WEIGHT * distance
