"""From a file to a table: its header, and the rows under it."""

import csv
import gzip
import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.sources import cached, listing, reading, stem
from sdflmq_pso.tasks.tables import aligned, records, workbook
from sdflmq_pso.tasks.tables.spelling import Spelling, key
from sdflmq_pso.tasks.tables.table import BLANKS, Table, joined_names

log = logging.getLogger(__name__)

Rows = dict[int, list[str]]  # by line number

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_TEXTS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_OTHERS = (*workbook.SUFFIXES, *records.JSON, *records.PARQUET, ".txt", ".dat", ".txt.gz", ".dat.gz")


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def tables(data: Path, needed: Sequence[str], spelling: Spelling) -> list[Path]:
    """The file itself, or a folder's tables.

    A file that is no CSV may be notes, or what a CSV was saved from, so it must show that it is neither.
    """
    if not data.exists():
        raise InputError(f"there is no file or folder {data}")
    if not data.is_dir():
        return [data]
    files = [path for path in listing(data) if path.name.lower().endswith((*_TEXTS, *_OTHERS))]
    if not files:
        raise InputError(f"{data} holds no .csv, .tsv, .txt, .xlsx, .jsonl or .parquet file")
    saved = {stem(path) for path in files if path.name.lower().endswith(_TEXTS)}
    chosen = [
        path
        for path in files
        if path.name.lower().endswith(_TEXTS)
        or (stem(path) not in saved and cached(_is_table, path, tuple(needed), spelling))
    ]
    return chosen or files


def _is_table(path: Path, needed: Sequence[str], spelling: Spelling) -> bool:
    try:
        read_table(path, needed, spelling)
    except InputError as error:
        if path.name != "CREDIT.txt":
            log.warning("%s is left out: %s", path.name, error)
        return False
    return True


def read_table(path: Path, needed: Sequence[str], spelling: Spelling, empty: bool = False) -> Table:
    """Read a table with the `needed` columns. The line that names them gives header and separator."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path} is of a format that is not read: save it as .xlsx or as CSV")
    read = _sheet if suffix in workbook.SUFFIXES else _parquet if suffix in records.PARQUET else _text
    (_, separator, header), rows = read(path, needed, spelling)
    named = [column for column, name in enumerate(header) if name]
    uses = Counter(key(header[column]) for column in named)
    if twice := [part for name in needed for part in joined_names(name, uses) if uses[key(part)] > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}")
    width = named[-1] + 1
    for line, row in rows.items():
        if len(row) < width or any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: the header has {width} cells, but this line {len(row)}")
        del row[width:]
    if not rows and not empty:
        raise InputError(f"{path} has no rows under its header")
    cells = pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=object)[named]
    return Table(path, cells.set_axis([header[column] for column in named], axis=1), spelling, separator)


def _without_remarks(rows: Rows, spelling: Spelling) -> Rows:
    """Take away a row of units under the header, and a row of totals at the end."""
    if len(rows) < 3:
        return rows
    (first, top), (_, below) = islice(rows.items(), 2)
    blanks = {*BLANKS, *(marker.casefold() for marker in spelling.missing)}
    words = [(cell, under) for cell, under in zip(top, below, strict=False) if cell.casefold() not in blanks]
    # One word alone above a number may as well be a slip, unless the time or the name beside it is empty.
    if (len(words) > 1 or (words and not top[0])) and all(
        not re.match(r"\W*\d", cell) and re.match(r"\W*\d", under) for cell, under in words
    ):
        del rows[first]
    last = next(reversed(rows))
    label = rows[last][0]
    if (
        re.fullmatch(r"(?i)(grand )?totals?:?|sum:?", label)
        and sum(row[0] == label for row in rows.values()) == 1
    ):
        del rows[last]
    return rows


def _text(path: Path, needed: Sequence[str], spelling: Spelling) -> tuple[_Header, Rows]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with (
            reading(path),
            opener(path, "rt", encoding=spelling.encoding or "utf-8-sig", newline="") as stream,
        ):
            lines = list(stream)
        if path.name.lower().endswith(records.JSON) or re.match(r'\s*\{\s*"', "".join(lines[:1])):
            return _typed(path, records.from_json(path, lines), needed, spelling)
        header = _text_header(path, lines[:_HEADER_WITHIN], needed)
        if header.separator == " ":
            names, rows = aligned.split_up(lines, header.line)
            header = _complete(path, header._replace(names=names), needed)
        else:
            body = islice(lines, header.line, None)
            reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True)
            rows = {}
            for row in reader:
                rows[header.line + reader.line_num] = [cell.strip() for cell in row]
    except UnicodeError:
        raise InputError(
            f"{path} is not {spelling.encoding or 'UTF-8'} text: "
            "name its encoding in a param such as encoding=cp1252 or encoding=utf-16"
        ) from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}") from None
    rows = _filled(rows, header)
    if rows and _have_row_names(rows, header, lines):
        rows = {line: row[1:] for line, row in rows.items()}
    return header, _without_remarks(rows, spelling)


def _parquet(path: Path, needed: Sequence[str], spelling: Spelling) -> tuple[_Header, Rows]:
    return _typed(path, records.from_parquet(path), needed, spelling)


def _typed(path: Path, rows: pd.DataFrame, needed: Sequence[str], spelling: Spelling) -> tuple[_Header, Rows]:
    header = _complete(path, _Header(0, ",", [str(name).strip() for name in rows.columns]), needed)
    return header, _filled(records.cells(rows, spelling.decimal), header)


def _filled(rows: Rows, header: _Header) -> Rows:
    """Files joined end to end repeat their header."""
    return {
        line: row for line, row in rows.items() if line > header.line and any(row) and row != header.names
    }


def _have_row_names(rows: Rows, header: _Header, lines: list[str]) -> bool:
    """R begins each row with its name or number, and gives that column no place in the header."""
    if any(len(row) != len(header.names) + 1 for row in rows.values()):
        return False
    if not any(row[-1] for row in rows.values()) or len({row[0] for row in rows.values()}) < len(rows):
        return False
    if all(lines[line - 1].startswith('"') for line in rows):
        return True
    # An unquoted decimal comma makes one cell too many as well.
    split = header.separator == "," and all(
        re.fullmatch(r"-?\d+,\d+", ",".join(row[-2:])) for row in rows.values()
    )
    return not split and all(row[0].isdecimal() for row in rows.values())


def _text_header(path: Path, lines: list[str], needed: Sequence[str]) -> _Header:
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty")
    separated = [
        _Header(number, separator, [cell.strip() for cell in cells])
        for number, line in enumerate(lines, 1)
        for separator in _SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    best = _likeliest(separated, needed)
    if _absent(best, needed):
        spaced = _likeliest([_Header(line, " ", names) for line, names in aligned.headers(lines)], needed)
        best = min(best, spaced, key=lambda header: len(_absent(header, needed)))
    return _complete(path, best, needed)


def _sheet(path: Path, needed: Sequence[str], spelling: Spelling) -> tuple[_Header, Rows]:
    """The named sheet, or the only one with the needed columns."""
    with workbook.opened(path, spelling.decimal) as book:
        names = [name for name in book.names if not spelling.sheet or key(name) == key(spelling.sheet)]
        if not names:
            raise InputError(f"{path} has no sheet {spelling.sheet!r}: its sheets are {book.names!r:.200}")
        tops = {name: book.rows(name, _HEADER_WITHIN) for name in names}
        headers = {
            name: _likeliest([_Header(line, ",", row) for line, row in top.items()], needed)
            for name, top in tops.items()
        }
        if len(fitting := [name for name in names if not _absent(headers[name], needed)]) > 1:
            raise InputError(f"{path} has these columns in sheets {fitting!r:.200}: set the param sheet=NAME")
        name = min(names, key=lambda name: len(_absent(headers[name], needed)))
        header = _complete(path, headers[name], needed)
        # A sheet's rows have no end, and a remark beside the table is no cell of it.
        width = len(header.names)
        rows = {line: (row + [""] * width)[:width] for line, row in book.rows(name).items()}
    return header, _without_remarks(_filled(rows, header), spelling)


def _absent(header: _Header, needed: Sequence[str]) -> list[str]:
    keys = set(map(key, header.names))
    return [part for name in needed for part in joined_names(name, keys) if key(part) not in keys]


def _likeliest(headers: list[_Header], needed: Sequence[str]) -> _Header:
    def merit(header: _Header) -> tuple[int, bool]:
        # A title may well be the name of the one column asked for.
        return -len(_absent(header, needed)), sum(map(bool, header.names)) > 1

    return max(headers, key=merit, default=_Header(0, ",", []))


def _complete(path: Path, header: _Header, needed: Sequence[str]) -> _Header:
    if absent := _absent(header, needed):
        # In a file without a header, these names are cells.
        found = f": its columns are {', '.join(header.names)!r:.200}"
        raise DataError(f"{path} has no column {absent[0]!r}", found)
    return header
