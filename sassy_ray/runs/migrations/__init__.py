"""Brings runs that earlier releases wrote up to today's format. No other code knows of older formats.

Each change of format has a numbered step, in a file of its own. To change the format, raise `FORMAT` in
`runs/manifest.py`, write the step, and add it to `STEPS` in `upgrade.py`.

Reading a run never changes it: `as_current` upgrades each file in memory. Only a sweep calls `migrate`.
"""

from sassy_ray.runs.migrations.old_data import recover_data, splits_for
from sassy_ray.runs.migrations.old_fingerprints import is_same_model, with_current_fingerprints
from sassy_ray.runs.migrations.old_names import RenamingUnpickler
from sassy_ray.runs.migrations.old_searches import adopt_search
from sassy_ray.runs.migrations.step_1_to_2 import code_as_first_stored
from sassy_ray.runs.migrations.upgrade import as_current, migrate

__all__ = [
    "RenamingUnpickler",
    "adopt_search",
    "as_current",
    "code_as_first_stored",
    "is_same_model",
    "migrate",
    "recover_data",
    "splits_for",
    "with_current_fingerprints",
]
