"""A file for each thing that a model can be fed. They import torch only once a trial needs it."""
