"""Keeps unlike trials out of one run."""

from dataclasses import replace

from sassy_ray.errors import InputError
from sassy_ray.runs.manifest import FILE, Manifest, read_manifest
from sassy_ray.runs.records import FAILURE
from sassy_ray.runs.storage import Storage
from sassy_ray.settings import Settings

OUTPUTS = ("results.parquet", "epochs.parquet", "predictions.parquet", "report.html", "figure5.png")


def existing_run(storage: Storage, settings: Settings) -> Manifest | None:
    """The run so far, if there is one. This makes the checks that need no data or weights."""
    manifest = read_manifest(storage)
    if manifest:
        asked = replace(manifest, precision=settings.precision, training=dict(settings.training))
        refuse_differences(storage, manifest, asked)
        return manifest
    try:
        found = [name for name in storage.files(recursive=False) if name in OUTPUTS]
        found += storage.files("trials") + storage.files("tables")
    except OSError as error:
        raise InputError(f"--out: cannot use {storage}: {error}") from error
    if found:
        raise InputError(
            f"{storage} has {found[0]} but no {FILE}, so a sweep cannot tell what made it and will not write "
            "over it. Choose another --out."
        )
    return None


def without_untried_code(storage: Storage, existing: Manifest, asked: Manifest) -> Manifest:
    """Let code change while no record or checkpoint comes from it, as when a first attempt fails."""
    folders = {name.rpartition("/")[0] for name in storage.files("trials") if not name.endswith(FAILURE)}
    tried = [trial for trial in existing.trials if f"trials/{trial.path}" in folders]
    models = {name: info for name, info in asked.models.items() if all(t.model != name for t in tried)}
    complications = {
        n: info for n, info in asked.complications.items() if all(t.complication != n for t in tried)
    }
    return replace(
        existing, models=existing.models | models, complications=existing.complications | complications
    )


def refuse_differences(storage: Storage, existing: Manifest, asked: Manifest) -> None:
    if differences := existing.differences(asked):
        lines = "".join(f"\n  {line}" for line in differences)
        raise InputError(
            f"{storage} was started with other settings, and a table must not mix unlike trials "
            f"(the run -> this command):{lines}\nUse the run's settings, or choose another --out."
        )
