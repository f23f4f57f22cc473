"""Losses between unordered sets of objects."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.clevr.scenes.objects import COLUMNS, POSITION

ATTRIBUTE_COLUMNS = slice(POSITION.stop, None)
POSITION_WEIGHT = 4.0  # one unit of a table's positions is 8 units of the scene


def assignment(costs: Tensor) -> Tensor:
    """Return each object's slot in the cheapest one-to-one match. `costs` is (..., objects, slots)."""
    # A diverged run should be reported by its loss, not by the solver.
    flat = costs.detach().nan_to_num().flatten(0, -3).cpu().numpy()
    slots = np.stack([linear_sum_assignment(cost)[1] for cost in flat])
    return torch.from_numpy(slots).view(costs.shape[:-1]).to(costs.device)


def matched_costs(costs: Tensor) -> Tensor:
    """Return each object's cost in the cheapest match, (..., objects)."""
    return costs.gather(-1, assignment(costs)[..., None])[..., 0]


def table_costs(predicted: Tensor, true: Tensor) -> Tensor:
    """Return the Huber loss of each true row against each slot, (images, 10, 10)."""
    slots, rows = torch.broadcast_tensors(predicted[:, None], true[:, :, None])
    return F.smooth_l1_loss(slots, rows, reduction="none").mean(-1)


def hungarian_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """Return the paper's loss for each image. Empty rows are matched too, and pull their slots to zero."""
    return matched_costs(table_costs(predicted, true)).mean(-1)


def log_probabilities(logits: Tensor) -> Tensor:
    """Turn rows of logits, (..., 19), into the log probabilities of each attribute's values, (..., 15)."""
    return torch.cat([logits[..., columns].log_softmax(-1) for columns in COLUMNS.values()], -1)


def object_loss(logits: Tensor, rows: Tensor) -> Tensor:
    """Return the attributes' cross-entropy plus the distance in position, for rows that are paired."""
    attributes = -(log_probabilities(logits) * rows[..., ATTRIBUTE_COLUMNS]).sum(-1)
    distance = (logits[..., POSITION].sigmoid() - rows[..., POSITION]).abs().sum(-1)
    return attributes + POSITION_WEIGHT * distance
