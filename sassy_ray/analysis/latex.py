"""Writes a report's table as LaTeX that compiles whatever names it holds."""

import re
import unicodedata
from collections.abc import Iterable

from sassy_ray.analysis.formats import Entry, Table

LINES_ON_A_PAGE = 36  # a longer table cannot be a float, which does not break across pages

_GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi psi omega"
_ESCAPES = {
    **{char: f"\\{char}" for char in "&%#_{}"},
    "$": r"$\$$",  # the text dollar needs a font that small installations have only as a bitmap
    **{char: f"{{{char}}}" for char in "[]*"},  # at the start of a row they would be arguments of `\\`
    **{char: rf"$\{name}$" for char, name in zip("αβγδεζηθκλμνξπρστφψω", _GREEK.split(), strict=True)},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\`{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "–": r"\textendash{}",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "−": "$-$",
    "×": r"$\times$",
}
# The letters beyond ASCII that pdfLaTeX can set, once an accent is split from its letter.
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]|[ßøØæÆœŒłŁ]")
_END_OF_LATIN = 0x180  # the first code point after Latin Extended-A


def as_latex(table: Table, label: str) -> str:
    """Write a table as a float, or as a longtable if it needs several pages. Its label is `tab:LABEL`."""
    layout = "".join("r" if is_numeric else "l" for _, is_numeric in table.columns)
    head = [r"\toprule", _line(Entry(heading) for heading, _ in table.columns)]
    body = _body(table)
    caption = rf"\caption{{{_escape(table.full_caption)}}}\label{{tab:{label}}}"
    if len(body) <= LINES_ON_A_PAGE:
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}[tp]",
            r"\centering\small",
            caption,
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{layout}}}",
            *head,
            *body,
            r"\end{tabular}}",
            *_notes(table),
            r"\end{table}",
        ]
    else:
        lines = [
            r"% Needs \usepackage{booktabs,longtable}",
            rf"{{\small\begin{{longtable}}{{{layout}}}",
            caption + r" \\",
            *head,
            r"\endfirsthead",
            *head,
            r"\midrule\endhead",
            *body,
            r"\end{longtable}}",
            *_notes(table),
        ]
    return "\n".join(lines) + "\n"


def _body(table: Table) -> list[str]:
    lines = []
    for heading, rows in table.row_groups:
        lines.append(r"\midrule")
        if heading:
            lines.append(rf"\multicolumn{{{len(table.columns)}}}{{l}}{{\textit{{{_escape(heading)}}}}} \\*")
        lines += [_line(row) for row in rows]
    return [*lines, r"\bottomrule"]


def _line(row: Iterable[Entry]) -> str:
    texts = [rf"\textbf{{{_escape(entry.text)}}}" if entry.bold else _escape(entry.text) for entry in row]
    return " & ".join(texts) + r" \\"


def _notes(table: Table) -> list[str]:
    return [
        rf"\par\smallskip{{\footnotesize\raggedright\noindent {_escape(note)}\par}}"
        for note in table.all_notes
    ]


def _escape(text: str) -> str:
    """Make LaTeX print the text as it is, without joining repeated hyphens or quotes into one sign."""
    escaped = "".join(_escape_character(char) for char in unicodedata.normalize("NFC", text))
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)


def _escape_character(char: str) -> str:
    if char in _ESCAPES:
        return _ESCAPES[char]
    if char.isascii():
        return char
    if ord(char) < _END_OF_LATIN and _ACCENTED.fullmatch(unicodedata.normalize("NFD", char)):
        return char
    # pdfLaTeX stops at a character that it has no font for; XeLaTeX and LuaLaTeX take it as it is.
    return rf"\ifdefined\Umathcode {char}\else(U+{ord(char):04X})\fi{{}}"
