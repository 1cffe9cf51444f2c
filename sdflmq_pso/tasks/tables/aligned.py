"""Tables whose columns are kept apart by spaces."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import pairwise

_RULE = re.compile(r"[-=+_\s]*")
_STAMP = re.compile(r'(?<!\S)(\d+[-/.]\w+[-/.]\d+ \d\d?:\d\d[^\s"]*(?: [AP]M\b)?)(?!\S)')


def _words(line: str) -> list[str]:
    return next(csv.reader([line.replace("\t", " ").strip()], delimiter=" ", skipinitialspace=True))


def _with_stamps(line: str) -> list[str]:
    return _words(_STAMP.sub(r'"\1"', line))


def _phrases(line: str) -> list[str]:
    return re.split(r"\s{2,}", line.strip())


def _places(top: str, body: Collection[str]) -> list[slice]:
    """Cuts where every line has a space, which keeps empty cells in their columns."""
    filled = {at for line in (top, *body) for at, letter in enumerate(line) if not letter.isspace()}
    marks = "".join("x" if at in filled else " " for at in range(max(filled) + 1))
    spans = [slice(*found.span()) for found in re.finditer("x+", marks)]
    if not top[spans[0]].strip() and all(line[spans[0]].strip().isdecimal() for line in body):
        del spans[0]  # row numbers
    # A stretch without a name, such as the hour after a date, belongs to the nearest one that has a name.
    named = [span for span in spans if top[span].strip()]
    for span in (span for span in spans if not top[span].strip()):
        at = min(
            range(len(named)), key=lambda at: max(named[at].start - span.stop, span.start - named[at].stop)
        )
        named[at] = slice(min(named[at].start, span.start), max(named[at].stop, span.stop))
    return named


def _uncommented(line: str) -> str:
    """NumPy puts a # before the header."""
    return re.sub(r"^#", " ", line)


def headers(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Each way to read each line as a header, those with rows of numbers right under them first."""
    written = [(number, line) for number, line in enumerate(lines, 1) if not _RULE.fullmatch(line)]
    above_numbers = [pair for pair, (_, below) in pairwise(written) if re.search(r"\d", below)]
    for number, line in [*above_numbers, *written]:
        yield number, _words(_uncommented(line))
        yield number, _phrases(_uncommented(line))


def split_up(lines: list[str], header: int) -> tuple[list[str], dict[int, list[str]]]:
    """The names in line `header` and the rows under it, split in the first way that makes all as wide."""
    top = _uncommented(lines[header - 1])
    body = {
        number: line
        for number, line in enumerate(lines[header:], header + 1)
        if not _RULE.fullmatch(line) and line != lines[header - 1]
    }
    for split in (_words, _with_stamps, _phrases):
        for names in (split(top), _phrases(top)):
            if len(names) > 1 and all(len(split(line)) == len(names) for line in body.values()):
                return names, {number: split(line) for number, line in body.items()}
    spans = _places(top, body.values())
    names = [top[span].strip() for span in spans]
    if len(names) > 1 and names in (_words(top), _phrases(top)):
        return names, {number: [line[span].strip() for span in spans] for number, line in body.items()}
    return _words(top), {number: _with_stamps(line) for number, line in body.items()}
