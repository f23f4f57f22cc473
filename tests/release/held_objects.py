"""Users' models whose code holds each kind of object that the public API gives out.

As a script, this pickles and fingerprints them, as a run would. It uses only what the release has.

    python held_objects.py FILE
"""

import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import torch
from torch import nn

import sassy_ray
from sassy_ray import (
    Architecture,
    Complication,
    Grid,
    LogicReasoner,
    Method,
    ResNet18,
    SetTransformer,
    TrainingSet,
)
from sassy_ray.usercode.definitions import model_code

METHODS = ["erm", "reweight", "group_dro", "dfr", "jtt", "xil", "logit_adjust", "gce"]
COMPLICATIONS = "confounder noise skew small mislabel adversarial gaussian blur symmetric long_tail shortcut"
FIXTURES = Path(__file__).parents[1] / "fixtures"
RULES = '[[class]]\nobjects = ["large (gray) cube"]\n[[class]]\nobjects = ["2 small spheres"]\n'


def darken(train, share, rng):
    return train.edit(train.pick(share, rng), lambda image, rng: image * 0.2, rng)


def held_objects(folder):
    torch.manual_seed(0)
    (folder / "rules.toml").write_text(RULES)
    dark = Complication("dark", darken)
    concept_learner = sassy_ray.load_model(FIXTURES / "interrupted/run", "concept_learner", "noise")
    rule_learner = sassy_ray.load_model(FIXTURES / "format2/rules/run", "rule_learner")
    return {
        "the package": sassy_ray,
        **{name: getattr(sassy_ray, name) for name in sassy_ray.__all__},
        **{f"the method {name}": Method.named(name) for name in METHODS},
        **{f"a combination with {name}": dark + name for name in COMPLICATIONS.split()},
        "a method with a setting": Method.named("gce", q=0.5),
        "a complication": dark,
        "a strength": dark @ 0.5,
        "an architecture": Architecture("plain", reasoner=ResNet18),
        "a frozen architecture": Architecture("frozen", perception=nn.Flatten, frozen=True, lr=0.1),
        "the default grid": Grid(),
        "a grid": Grid(["concept_learner"], ["noise", dark], [1], methods=["gce"], space={"lr": [0.1, 0.2]}),
        "a training set": darken(TrainingSet.whole(np.arange(6) % 3, 3), 0.5, np.random.default_rng(0)),
        "a ResNet18": ResNet18(3),
        "a Set Transformer": SetTransformer(3),
        "a logic reasoner": LogicReasoner(str(folder / "rules.toml")),
        "a trained Concept Learner": concept_learner,
        "a trained Rule Learner": rule_learner,
        "the parts of a trained Concept Learner": nn.Sequential(*concept_learner.children()),
        "the parts of a trained Rule Learner": nn.Sequential(*rule_learner.children()),
    }


def holding(value):
    return Architecture("own", reasoner=lambda classes: value)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    models = {name: holding(value) for name, value in held_objects(file.parent).items()}
    stored = {name: (cloudpickle.dumps(model.reasoner), model_code(model)) for name, model in models.items()}
    file.write_bytes(pickle.dumps(stored))
