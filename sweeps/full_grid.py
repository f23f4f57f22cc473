"""The SaSSY study: four architectures, five complications of the training data, five seeds.

    python sweeps/full_grid.py                  a shortened demo on rendered scenes
    python sweeps/full_grid.py --preset paper   the paper's protocol on CLEVR-Hans3
    python sweeps/full_grid.py --help           every option

Run the same command again to continue after an interruption.

The models, to which the demo adds our own rule_learner:

    pure_resnet18         ResNet18 alone
    perceptual_resnet18   ResNet18 -> Set Transformer
    reasoning_resnet18    frozen Slot Attention -> ResNet18
    concept_learner       frozen Slot Attention -> Set Transformer

The complications:

    confounder   the base: train and val have a shortcut that test lacks
    noise        a third of the images are multiplied by noise
    skew         a third of class 1 is kept
    small        a third of every class is kept
    mislabel     a third of the labels move on by one class

The paper's seeds are 0, 5, 25, 42 and 88.
"""

from sassy_ray import Grid, main

# The preset gives whatever the grid leaves out. For a part of the study, name it:
# Grid(models=["concept_learner"], complications=["confounder", "noise"], seeds=[0])
grid = Grid()

if __name__ == "__main__":
    raise SystemExit(main(grid))
