"""Finds this package's modules, classes and functions by the names that stored code has for them.

It covers what a user's model can hold: the public names, all that their objects lead to, and the parts that
networks and scenes are built from. When you move or rename one of those that is not public, add it here.
A public name is found wherever it moves.
"""

import pickle
from importlib import import_module
from types import ModuleType
from typing import Any

from sassy_ray.usercode.ownership import PACKAGE, is_ours

# For each folder that has moved with its modules, its earlier name.
EARLIER_FOLDERS = {"clevr.logic": "logic", "clevr.pretraining": "pretraining", "clevr.scenes": "scenes"}

# For each other module that has moved, its earlier names, the oldest first. All are within the package.
EARLIER_MODULES = {
    "clevr.inputs.bank": ["training.bank", "inputs.bank"],
    "clevr.inputs.scene_graphs": ["inputs.scene_graphs"],
    "clevr.inputs.slots": ["inputs.slots"],
    "clevr.inputs.soft_slots": ["inputs.soft_slots"],
    "clevr.models.fast_set_transformer": ["models.fast.set_transformer"],
    "clevr.models.logic_reasoner": ["models.logic_reasoner"],
    "clevr.models.set_transformer": ["models.set_transformer"],
    "clevr.models.slot_attention": ["models.slot_attention"],
    "clevr.scenes.objects": ["objects", "scenes.objects"],
    "clevr.xil": ["training.methods.xil"],
    "common.cache": ["cache"],
    "common.errors": ["errors"],
    "common.seeding": ["seeding"],
    "common.terminal": ["terminal"],
    "common.threads": ["data.threads"],
    "config.grid": ["grid", "study.grid"],
    "inputs.pixels": ["models.pixels"],
    "methods.base": ["training.methods.base"],
    "methods.dfr": ["training.methods.dfr"],
    "methods.erm": ["training.methods.erm"],
    "methods.gce": ["training.methods.gce"],
    "methods.group_dro": ["training.methods.group_dro"],
    "methods.jtt": ["training.methods.jtt"],
    "methods.logit_adjust": ["training.methods.logit_adjust"],
    "methods.reweight": ["training.methods.reweight"],
    "models.fast.tap_products": ["models.tap_products"],
    "models.fast.winograd": ["models.winograd"],
    "study.architectures": ["architectures"],
    "study.complications": ["data.complications"],
    "study.corruptions": ["study.harder"],
    "study.settings": ["settings"],
    "study.training_set": ["data.training_set"],
    "study.trial": ["runs.trial"],
    "training.classifier": ["models.classifier"],
    "training.spec": ["study.spec"],
    "training.trained": ["trained"],
}

# For each class or function that has left its module or changed its name: its module and name in format 2.
EARLIER_DEFINITIONS = {
    "clevr.architectures._logic_reasoner": "study.architectures._logic",
    "clevr.architectures._resnet": "study.architectures._resnet",
    "clevr.architectures._resnet_perception": "study.architectures._resnet_perception",
    "clevr.architectures._resnet_reasoner": "study.architectures._resnet_reasoner",
    "clevr.architectures._set_transformer": "study.architectures._set_transformer",
    "clevr.models.attention.AttentionBlock": "models.set_transformer.AttentionBlock",
    "clevr.models.frozen_slots.FrozenSlots": "models.classifier.FrozenSlots",
    "clevr.models.resnets.PerceptualResNet18": "models.resnet.PerceptualResNet18",
    "clevr.models.resnets.ReasoningResNet18": "models.resnet.ReasoningResNet18",
    "models.fast.convolution.FastConv": "models.fast.resnet.FastConv",
    "study.corruptions._adversarial": "study.harder.attack",
    "study.corruptions._blur": "study.harder.blur",
    "study.corruptions._gaussian": "study.harder.add_gaussian_noise",
    "study.corruptions._long_tail": "study.harder.thin_to_a_tail",
    "study.corruptions._mislabel": "study.complications._mislabel",
    "study.corruptions._multiplied_by_noise": "study.complications._multiply_by_uniform",
    "study.corruptions._noise": "study.complications._noise",
    "study.corruptions._shortcut": "study.harder.plant_a_shortcut",
    "study.corruptions._skew": "study.complications._skew",
    "study.corruptions._small": "study.complications._small",
    "study.corruptions._symmetric": "study.harder.relabel_evenly",
    "study.corruptions._unchanged": "study.complications._unchanged",
    "sweep.result.SweepResult": "sweep.driver.Outcome",
}


class RenamingUnpickler(pickle.Unpickler):
    """Loads a pickle that names parts of this package as an earlier release had them.

    It only changes how this one pickle's names are looked up, and so leaves the process's imports alone.
    """

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name == "subimport":  # how a pickle imports a whole module
            return _import_module
        if not is_ours(module):
            return super().find_class(module, name)
        for candidate in _candidates(module, name):
            try:
                return super().find_class(*candidate)
            except (ImportError, AttributeError):
                continue
        raise pickle.UnpicklingError(f"sassy-ray no longer has {module}.{name}")


def old_module_name(module: str) -> str:
    """Return the name by which a module counted in the fingerprints of formats 1 and 2."""
    if not is_ours(module):
        return module
    if earlier := EARLIER_MODULES.get(_within_package(module)):
        return f"{PACKAGE}.{earlier[0]}"
    return _with_folder_renamed(module, EARLIER_FOLDERS)


def old_name(module: str, name: str) -> str:
    """Return the name that one of this package's classes or functions had in formats 1 and 2."""
    earlier = EARLIER_DEFINITIONS.get(f"{_within_package(module)}.{name}")
    return earlier.rpartition(".")[2] if earlier else name


def _candidates(module: str, name: str) -> list[tuple[str, str]]:
    """List the modules and names under which a definition may be found today, the likeliest first."""
    candidates = []
    current_module = _current_module(module)
    for current, earlier in EARLIER_DEFINITIONS.items():
        earlier_module, _, earlier_name = f"{PACKAGE}.{earlier}".rpartition(".")
        if earlier_name == name and _current_module(earlier_module) == current_module:
            home, _, current_name = f"{PACKAGE}.{current}".rpartition(".")
            candidates.append((home, current_name))
    return [*candidates, (current_module, name), (PACKAGE, name)]


def _current_module(module: str) -> str:
    for current, earlier in EARLIER_MODULES.items():
        if _within_package(module) in earlier:
            return f"{PACKAGE}.{current}"
    return _with_folder_renamed(module, {earlier: current for current, earlier in EARLIER_FOLDERS.items()})


def _with_folder_renamed(module: str, new_names: dict[str, str]) -> str:
    for folder, new_name in new_names.items():
        if f"{module}.".startswith(f"{PACKAGE}.{folder}."):
            return f"{PACKAGE}.{new_name}" + module.removeprefix(f"{PACKAGE}.{folder}")
    return module


def _import_module(name: str) -> ModuleType:
    """Import a module that a pickle names. One of ours that is gone comes back empty.

    cloudpickle lists every submodule whose name a function happens to use as a word, needed or not.
    """
    if not is_ours(name):
        return import_module(name)
    try:
        return import_module(_current_module(name))
    except ModuleNotFoundError:
        return ModuleType(name)


def _within_package(module: str) -> str:
    return module.removeprefix(f"{PACKAGE}.")
