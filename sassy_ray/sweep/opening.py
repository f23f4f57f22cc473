"""Finds the run that a sweep continues, and resolves the sweep's request against it."""

from sassy_ray.config.grid import Grid
from sassy_ray.config.options import Options
from sassy_ray.config.request import Request, resolve, run_location
from sassy_ray.runs.opening import Run, find_run
from sassy_ray.runs.resume_checks import as_preset, check_request
from sassy_ray.runs.storage import Storage


def open_request(grid: Grid, options: Options) -> tuple[Request, Run | None]:
    """Return the request, and the run so far if there is one. This makes the checks that need no data."""
    storage = Storage(run_location(options))
    run = find_run(storage)
    if run is None:
        request = resolve(grid, options)
        check_request(storage, request, None)
    else:
        request = resolve(grid, options, as_preset(run.manifest))
        check_request(run.storage, request, run.manifest)
    return request, run
