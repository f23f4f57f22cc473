"""The settings of the two ways to pre-train Slot Attention."""

from dataclasses import asdict, dataclass

from sassy_ray.common.errors import InputError
from sassy_ray.common.options import LARGEST, flag


@dataclass(frozen=True)
class _PositiveSettings:
    """Refuses any field that is not a positive number."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value <= LARGEST:
                raise InputError(f"{flag(name)} is {value}; it must be above 0, and at most 10^15.")


@dataclass(frozen=True)
class PaperRecipe(_PositiveSettings):
    """The paper's Appendix A: end to end with Adam, from scene graphs alone."""

    epochs: int = 2000
    batch_size: int = 512
    lr: float = 4e-4  # annealed once an epoch, along a cosine


@dataclass(frozen=True)
class MaskRecipe(_PositiveSettings):
    """Two stages that lean on object masks, and so fit a CPU."""

    encoder_steps: int = 5400  # the convolutions, on crops
    slot_steps: int = 10000  # the rest, on the frozen convolutions' features


Recipe = PaperRecipe | MaskRecipe
RECIPES: dict[str, type[Recipe]] = {"masks": MaskRecipe, "paper": PaperRecipe}
