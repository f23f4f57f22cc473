"""The names that users' stored pickles and fingerprints hold, whatever the layout has become since."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# By the folder that each module is in now, the name that it was released under.
_MOVES = {
    "common": "cache errors seeding terminal data.threads",
    "scenes": "objects",
    "study": "architectures grid settings data.complications data.training_set runs.trial",
    "models.fast": "models.tap_products models.winograd",
    "inputs": "models.pixels training.bank",
    "training": "trained",
}
MOVED = {
    f"sassy_ray.{old}": f"sassy_ray.{folder}.{old.rpartition('.')[2]}"
    for folder, modules in _MOVES.items()
    for old in modules.split()
}
# A pickle imports any module whose name its code happens to use as a word, so these still import, empty.
_GONE = """names sources data.disk models.weight_files models.fast_resnet models.fast_set_transformer
training.allocator training.feeds training.plan sweep.agreement sweep.banking sweep.cluster sweep.dry_run
sweep.inputs sweep.nodes sweep.options sweep.provenance sweep.resources sweep.workload"""
# Never add to these: any other field enters a fingerprint only when it is not at its default.
FIELDS = {
    "Architecture": "name reasoner perception title cosine gpu_fraction cpus",
    "Complication": "name apply strength limits meaning title removes_images",
    "Grid": "models complications seeds",
    "TrainingSet": "rows labels true_labels classes edits",
}


class Forwarder:
    """An import hook that answers a moved module's released name with the module itself."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_ours = name in MOVED or name in (f"sassy_ray.{gone}" for gone in _GONE.split())
        return ModuleSpec(name, self) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None: ...

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MOVED:
            sys.modules[module.__name__] = import_module(MOVED[module.__name__])
