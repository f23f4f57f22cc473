"""Write a run's tables and figures."""

from os import PathLike

from sassy_ray.analysis import canvas, figures, formats, tables
from sassy_ray.analysis.study import studies_of
from sassy_ray.runs.results import read_results
from sassy_ray.runs.trial import DEFAULT_SELECTION


def write_outputs(location: str | PathLike[str]) -> str:
    """Write the tables and Figure 5 into a run. Returns Table 3 for the terminal."""
    run = read_results(location)
    (study,) = studies_of([run], DEFAULT_SELECTION)
    for build in (tables.table1, tables.table2, tables.table3):
        table, name = build(study), build.__name__
        run.storage.write(f"tables/{name}.md", formats.as_markdown(table).encode())
        run.storage.write(f"tables/{name}.tex", formats.as_latex(table, name).encode())
        run.storage.write(f"tables/{name}.csv", formats.as_csv(table).encode())
    with canvas.style(study):
        figure = figures.figure5(study)
        for kind in ("png", "pdf"):
            run.storage.write(f"figure5.{kind}", canvas.saved(figure, kind))
    return formats.as_text(table)
