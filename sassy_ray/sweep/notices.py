"""What a user should know before the trials start."""

from sassy_ray.runs.manifest import Manifest
from sassy_ray.settings import PRESETS, Rendered
from sassy_ray.sources import BUNDLED_REAL_SCORE
from sassy_ray.sweep.options import Request
from sassy_ray.terminal import count, say, warn


def grid_size(request: Request) -> str:
    models, conditions, seeds = request.axes
    axes = count(len(models), "model"), count(len(conditions), "complication"), count(len(seeds), "seed")
    return f"{count(len(request.axes.trials), 'trial')} ({' x '.join(axes)})"


def preset_notice(request: Request) -> str | None:
    settings = request.settings
    if not isinstance(settings.data, Rendered):
        return None
    shortened = "shortened " if settings.training != PRESETS["paper"].training else ""
    return (
        f"This is a {shortened}run on {sum(settings.data):,} rendered scenes, so its numbers are not "
        "the paper's. For the paper's protocol on CLEVR-Hans3, pass --preset paper."
    )


def announce(request: Request, manifest: Manifest, missing: int) -> None:
    if notice := preset_notice(request):
        say(notice)
    if request.axes.uses_slots and request.settings.slot_weights == "bundled" and not manifest.data.rendered:
        warn(
            "the bundled Slot Attention weights were trained on rendered scenes. On real CLEVR-Hans3 images "
            f"their object_accuracy is {BUNDLED_REAL_SCORE:.2f}; --slot-weights published was made for those."
        )
    done = len(request.axes.trials) - missing
    say(f"{grid_size(request)} on {manifest.data.name}: {done} done, {missing} to do.")
