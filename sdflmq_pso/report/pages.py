"""Fills a template and stores the page. Every value is escaped, so users' names stay text."""

import re
import secrets
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.cells import cell_len, set_cell_size
from rich.filesize import decimal

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.files import replace_file


def numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The metrics that can be drawn: not matrices, nor a NaN, which the run folder holds as null."""
    return {name: v for name, v in metrics.items() if isinstance(v, int | float) and abs(v) < 1e300}


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are set, with each table's entries under dotted names."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
    return {key: value for key, value in flat.items() if value is not None}


def figure(value: object) -> str:
    """A number to four digits, and anything else as it is."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
    return "" if value is None else str(value)


def seconds(value: float) -> str:
    return f"{value:,.0f} s" if value >= 100 else f"{value:.3g} s"


def moment(timestamp: float, form: str = "%Y-%m-%d %H:%M") -> str:
    """In this machine's time zone."""
    return time.strftime(form, time.localtime(timestamp))


def size(count: float) -> str:
    return decimal(round(count))


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def printable(text: str) -> str:
    """Anyone may publish on an open broker, and a control character would command the terminal."""
    return text if text.isprintable() else ascii(text)


def some(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + more


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table as lines of plain text."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]


def natural(name: str) -> list[str | int]:
    """A key that sorts client-2 before client-10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", name))]


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("sdflmq_pso.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {own.__name__: own for own in (figure, moment, percent, seconds, size)}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


def write_page(template: str, path: Path, **values: Any) -> Path:
    """An earlier page stays whole until the new one is. Two writers may be at work on a live run."""
    page = render(template, **values)
    try:
        replace_file(path, page.encode(errors="replace"), writer=f"report-{secrets.token_hex(4)}")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return path
