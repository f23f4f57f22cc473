"""The manual's links lead somewhere, and the commands that it shows are ones that `sassy` takes."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

from sassy_ray.cli.running import Parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def local_links(page):
    """Each link within the project, as the file that it leads to and its anchor."""
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def sassy_commands(page):
    """The words after `sassy` in each example, but for those with a variable or an [optional part]."""
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        for line in re.split(r"\n|&& ", block.replace("\\\n", "")):
            if line.startswith("sassy ") and not re.search(r"[$\[]", line):
                yield shlex.split(line, comments=True)[1:]


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in local_links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no heading for #{anchor}"


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {target for target, _ in local_links(readme)}


def test_every_command_in_an_example_takes_its_options():
    commands = [words for page in PAGES for words in sassy_commands(page)]
    assert len(commands) > 40
    for name, *words in commands:
        parser = Parser(prog=f"sassy {name}", allow_abbrev=False)
        import_module(f"sassy_ray.cli.{name}").add_arguments(parser)
        parser.parse_intermixed_args(words)  # exits, naming the fault, if it does not
