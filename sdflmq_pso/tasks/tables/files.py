"""From a file to a table: its header, and the rows under it."""

import codecs
import csv
import gzip
import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import pandas as pd
import pyarrow as pa

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import DataError
from sdflmq_pso.tasks.sources import cached, listing, reading, stem
from sdflmq_pso.tasks.tables import aligned, columns, records, workbook
from sdflmq_pso.tasks.tables.spelling import Spelling, key
from sdflmq_pso.tasks.tables.table import RowError, Table, joined_names

log = logging.getLogger(__name__)

T = TypeVar("T")
Rows = dict[int, list[str]]  # by line number

_BAD_ROWS, _BAD_SHARE = 10, 0.01  # "a few": whichever is more, but under half of all rows
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_TEXTS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_OTHERS = (*workbook.SUFFIXES, *records.JSON, *records.PARQUET, ".txt", ".dat", ".txt.gz", ".dat.gz")


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


class _Read(NamedTuple):
    header: _Header
    cells: pd.DataFrame  # by line, and by the number of the column
    broken: dict[int, str]  # what is wrong with each line that is no row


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


def read_table(
    source: Path | pd.DataFrame,
    needed: Sequence[str],
    spelling: Spelling,
    empty: bool = False,
    wanted: Sequence[str] = (),
) -> Table:
    """Read a table with the `needed` columns, and perhaps the `wanted` ones.

    The line that names most of them gives header and separator.
    """
    path = source if isinstance(source, Path) else "the DataFrame"
    header, cells, broken = _read(source, [*needed, *wanted], spelling)
    if absent := _absent(header, needed):
        # In a file without a header, these names are cells.
        found = f": its columns are {', '.join(header.names)!r:.200}"
        raise DataError(f"{path} has no column {absent[0]!r}", found)
    named = [column for column, name in enumerate(header.names) if name]
    uses = Counter(key(header.names[column]) for column in named)
    if twice := [part for name in needed for part in joined_names(name, uses) if uses[key(part)] > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}")
    fault = RowError(f"{path}, line {min(broken)}{broken[min(broken)]}", lines=[*broken]) if broken else None
    if fault and spelling.bad_rows != "skip":
        raise fault
    if cells.empty and not empty:
        raise fault or InputError(f"{path} has no rows under its header")
    cells = cells[named].set_axis([header.names[column] for column in named], axis=1)
    return Table(path, cells, spelling, header.separator, fault)


def parsed(table: Table, parse: Callable[[Table], T]) -> tuple[T, int]:
    """What `parse` makes of the table, and how many bad rows were skipped for it under `bad_rows=skip`."""
    faults = [table.broken] if table.broken else []
    skipped = len(faults[0].lines) if faults else 0
    rows = len(table.cells) + skipped
    most = min(max(_BAD_ROWS, int(_BAD_SHARE * rows)), max(rows // 2, 1))
    while skipped <= most:
        try:
            result = parse(table)
        except RowError as fault:
            if table.spelling.bad_rows != "skip" or len(fault.lines) == len(table.cells):
                raise
            table, faults, skipped = table.without(fault.lines), [*faults, fault], skipped + len(fault.lines)
        else:
            if faults:
                log.warning("skipped %d of %d rows as bad, such as %s", skipped, rows, faults[0])
            return result, skipped
    before, quote, after = max(faults, key=lambda fault: len(fault.lines)).words
    raise DataError(before, quote, f"{after} (too many rows are bad to skip them)")


def _read(source: Path | pd.DataFrame, names: Sequence[str], spelling: Spelling) -> _Read:
    if isinstance(source, pd.DataFrame):
        return _typed(records.numbered(source), spelling)
    suffix = source.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{source} is of a format that is not read: save it as .xlsx or as CSV")
    if suffix in workbook.SUFFIXES:
        return _sheet(source, names, spelling)
    if suffix in records.PARQUET:
        return _typed(records.from_parquet(source), spelling)
    try:
        return _text(source, names, spelling)
    except UnicodeError:
        raise InputError(
            f"{source} is not {spelling.encoding or 'UTF-8'} text: "
            "name its encoding in a param such as encoding=cp1252 or encoding=utf-16"
        ) from None
    except csv.Error as error:
        raise InputError(f"{source} is not a CSV table: {error}") from None


def _in_columns(header: _Header, rows: Rows) -> _Read:
    width = max((column + 1 for column, name in enumerate(header.names) if name), default=0)
    broken = {
        line: f": the header has {width} cells, but this line {len(row)}"
        for line, row in rows.items()
        if len(row) < width or any(row[len(header.names) :])
    }
    whole = [row for line, row in rows.items() if line not in broken]
    cells = [pa.array([row[at] for row in whole], columns.TEXT) for at in range(width)]
    return _Read(header, columns.frame(cells, [line for line in rows if line not in broken]), broken)


def _sifted(cells: pd.DataFrame, suspects: pd.DataFrame, sift: Callable[[Rows], Rows]) -> pd.DataFrame:
    """Apply a rule for rows to the only ones that it could take away."""
    kept = sift(dict(zip(suspects.index, suspects.to_numpy().tolist(), strict=True)))
    return cells if len(kept) == len(suspects) else cells.drop(suspects.index.difference(list(kept)))


def _filled_cells(cells: pd.DataFrame, header: _Header) -> pd.DataFrame:
    if cells.empty:
        return cells
    return _sifted(cells, cells[cells[0].isin(["", header.names[0]])], lambda rows: _filled(rows, header))


def _cells_without_remarks(cells: pd.DataFrame, spelling: Spelling) -> pd.DataFrame:
    if len(cells) < 3:
        return cells
    like_last = cells.index[cells[0] == cells[0].iloc[-1]][-2:]
    ends = cells.loc[cells.index[:2].union(like_last)]
    return _sifted(cells, ends, lambda rows: _without_remarks(rows, spelling))


def _without_remarks(rows: Rows, spelling: Spelling) -> Rows:
    """Take away a row of units under the header, and a row of totals at the end."""
    if len(rows) < 3:
        return rows
    (first, top), (_, below) = islice(rows.items(), 2)
    blanks = spelling.blanks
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


def _text(path: Path, names: Sequence[str], spelling: Spelling) -> _Read:
    with reading(path), (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
        data = stream.read()
    growing = spelling.bad_rows == "skip"
    if spelling.encoding:
        data = codecs.getincrementaldecoder(spelling.encoding)().decode(data, final=not growing).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    # A last line without its end may be cut anywhere, even where it still looks like a row.
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    if not (growing and end and data[end:].strip()):
        return _lines(path, data, names, spelling)
    read = _lines(path, data[:end], names, spelling)
    return read._replace(broken=read.broken | {len(data.splitlines()): " is unfinished"})


def _lines(path: Path, data: bytes, names: Sequence[str], spelling: Spelling) -> _Read:
    stream = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    lines = list(islice(stream, _HEADER_WITHIN))
    if path.name.lower().endswith(records.JSON) or re.match(r'\s*\{\s*"', "".join(lines[:1])):
        objects, broken = records.from_json([*lines, *stream])
        return _typed(objects, spelling)._replace(broken=dict.fromkeys(broken, " is not one JSON object"))
    header = _text_header(path, lines, names)
    if header.separator != " ":
        body = data[len("".join(lines[: header.line]).encode()) :]
        cells = columns.split(body, header.separator, len(header.names), header.line + 1)
        if cells is not None:
            return _Read(header, _cells_without_remarks(_filled_cells(cells, header), spelling), {})
    lines += stream
    if header.separator == " ":
        spaced, rows = aligned.split_up(lines, header.line)
        header = header._replace(names=spaced)
    else:
        reader = csv.reader(lines[header.line :], delimiter=header.separator, skipinitialspace=True)
        rows = {}
        for row in reader:
            rows[header.line + reader.line_num] = [cell.strip() for cell in row]
    rows = _filled(rows, header)
    if rows and _have_row_names(rows, header, lines):
        rows = {line: row[1:] for line, row in rows.items()}
    return _in_columns(header, _without_remarks(rows, spelling))


def _typed(rows: pd.DataFrame, spelling: Spelling) -> _Read:
    header = _Header(0, ",", [str(name).strip() for name in rows.columns])
    return _Read(header, _filled_cells(records.cells(rows, spelling.decimal), header), {})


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
    return best


def _sheet(path: Path, needed: Sequence[str], spelling: Spelling) -> _Read:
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
        if len(fitting := [name for name in names if tops[name] and not _absent(headers[name], needed)]) > 1:
            raise InputError(f"{path} has these columns in sheets {fitting!r:.200}: set the param sheet=NAME")
        name = min(names, key=lambda name: (len(_absent(headers[name], needed)), not tops[name]))
        header = headers[name]
        # A sheet's rows have no end, and a remark beside the table is no cell of it.
        width = len(header.names)
        rows = {line: (row + [""] * width)[:width] for line, row in book.rows(name).items()}
    return _in_columns(header, _without_remarks(_filled(rows, header), spelling))


def _absent(header: _Header, needed: Sequence[str]) -> list[str]:
    keys = set(map(key, header.names))
    return [part for name in needed for part in joined_names(name, keys) if key(part) not in keys]


def _likeliest(headers: list[_Header], needed: Sequence[str]) -> _Header:
    def merit(header: _Header) -> tuple[int, bool]:
        # A title may well be the name of the one column asked for.
        return -len(_absent(header, needed)), sum(map(bool, header.names)) > 1

    return max(headers, key=merit, default=_Header(0, ",", []))
