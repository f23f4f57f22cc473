"""How a diagnosis or a plugin adds findings, a part of report.html and table files to a report.

Subclass `Section`, override what it has to offer, and register an instance at the foot of the file:

    class Calibration(Section):
        heading = "Calibration"

        def html(self, study: Study) -> str:
            return render("my_package", "calibration.html", study=study)

    SECTIONS.register("calibration", Calibration())
"""

from collections.abc import Mapping
from typing import NamedTuple

from sassy_ray.analysis.formats import Table
from sassy_ray.analysis.main_mistake import MainMistake
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.common.registry import REPORT_PLUGINS, Registry


class Finding(NamedTuple):
    """One thing that a study found, in a sentence or two."""

    point: str  # the opening words, which the page sets in bold
    detail: str = ""
    command: str = ""  # a command that would settle an open question

    def __str__(self) -> str:
        return " ".join(part for part in self if part)


class Picture(NamedTuple):
    """One of the data's images, as a thumbnail."""

    name: str
    png: bytes


class Section:
    """Something that a report shows besides its own tables. Each method returns nothing by default.

    Every registered section is asked about every study, including one with no finished trial.
    """

    heading = ""  # above its `html`; neighbours with the same heading share it
    order = 100  # sections are shown from the lowest to the highest, and then as they were registered
    is_headline = False  # whether its findings come right after the report's first one, and not at the end

    def summary(self, study: Study) -> list[Finding]:
        """Return a line or two for the first screen and the terminal. They follow the recommended row's."""
        return []

    def findings(self, study: Study) -> list[Finding]:
        """Return what it adds to the findings, which follow the summary."""
        return []

    def pictures_of(self, study: Study, cell: Cell, mistake: MainMistake) -> list[Picture]:
        """Return test images on which this cell made this very mistake, for the first screen."""
        return []

    def html(self, study: Study) -> str:
        """Return its part of the page's body, without the heading."""
        return ""

    def html_beside_ranking(self, study: Study) -> str:
        """Return what stands beside the models' scores, in place of example images. The first one wins."""
        return ""

    def html_under_findings(self, study: Study) -> str:
        """Return what comes right after the findings and the ranking, with any heading of its own."""
        return ""

    def html_in_details(self, study: Study) -> str:
        """Return a `<details>` element for the end of the page."""
        return ""

    def method_note(self, study: Study) -> str:
        """Return the sentences that it adds to the page's account of the statistical tests."""
        return ""

    def warnings(self, study: Study) -> list[str]:
        """Return what a reader must know of any table that stands alone, in a file or a terminal."""
        return []

    def main_table_notes(self, study: Study) -> list[str]:
        """Return notes for Table 3."""
        return []

    def established(self, study: Study) -> list[str]:
        """Return its statements that pass a test, so that a report can say which survive tuning."""
        return []

    def tables(self, study: Study) -> Mapping[str, Table]:
        """Return tables by name. Each is written in tables/ as NAME.md, NAME.tex and NAME.csv."""
        return {}

    def files(self, study: Study) -> Mapping[str, bytes]:
        """Return other files for tables/, by name, such as `audit.csv`."""
        return {}


SECTIONS = Registry[Section]("section", loaders=REPORT_PLUGINS)


def ordered_sections() -> list[Section]:
    """Return the registered sections in the order that they are shown."""
    return sorted(SECTIONS.values(), key=lambda section: section.order)
