"""Writes the reference of commands, settings and the Python API from the code: `make reference`.

A page's text above the marker is kept.
"""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import typer

import sdflmq_pso as fl
from sdflmq_pso.api.functions import Background
from sdflmq_pso.api.settings import Settings
from sdflmq_pso.cli import app
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.settings.group import TOPICS

REFERENCE = Path(__file__).parent
MARKER = "<!-- The rest of this page is written by docs/reference/generate.py. -->\n"
# The commands whose options are settings, by the party that they configure.
PARTIES = {
    "Coordinator": (Settings, ("run", "coordinator", "tune", "serve")),
    "Client": (ClientSettings, ("client",)),
}
SHOWN = {name: getattr(fl, name) for name in fl.__all__}


def prose(text):
    """Help text as Markdown, with options as code and other markup left literal."""
    parts = re.split(r"(`[^`]*`|(?<![\w-])--[a-z][a-z-]*)", " ".join(text.split()))
    for i, part in enumerate(parts):
        parts[i] = (
            f"`{part.strip('`')}`" if i % 2 else re.sub(r"([*<\[|])", r"\\\1", part).replace("\\<", "&lt;")
        )
    return "".join(parts)


def table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def described(parameter):
    """The default and the meaning of an option or an argument."""
    text = getattr(parameter, "help", None) or ""
    if note := re.search(r"\s*\[(?:default: )?([^\]]*)\]$", text):
        return prose(note[1]), prose(text[: note.start()])
    default = "" if parameter.default in (None, False) else f"`{parameter.default}`"
    return "required" if parameter.required else default, prose(text)


def spelt(parameter):
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`"
    return ", ".join(f"`{flag}`" for flag in (*parameter.opts, *parameter.secondary_opts))


def is_setting(parameter):
    return bool(getattr(parameter, "rich_help_panel", None))


def leaves(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaves(command, f"{name} ")
        else:
            yield prefix + name, command


def commands():
    for name, command in leaves(typer.main.get_command(app)):
        yield f"## `{name}`"
        yield from map(prose, inspect.cleandoc(command.help).split("\n\n"))
        party = next((party for party, (_, names) in PARTIES.items() if name in names), None)
        if name == "fleet":
            party = "Coordinator"
        if own := [one for one in command.params if not (party and is_setting(one))]:
            yield table(("give", "default", "meaning"), [(spelt(one), *described(one)) for one in own])
        if party:
            yield f"Its other options are [the {party.lower()}'s settings](settings.md#{party.lower()})."


def settings():
    everything = dict(leaves(typer.main.get_command(app)))
    for party, (group, names) in PARTIES.items():
        topics = {topic: defaultdict(list) for topic in TOPICS}
        for name in names:
            for one in filter(is_setting, everything[name].params):
                rows = topics.setdefault(one.rich_help_panel, defaultdict(list))
                rows[f"`{one.name}`", spelt(one), *described(one)].append(f"`{name}`")
        topics["Without an option"] = {
            (f"`{name}`", "", f"`{field.default}`", prose(field.description)): names
            for name, field in group.model_fields.items()
            if not field.json_schema_extra
        }
        yield f"## {party}"
        for topic, rows in topics.items():
            if rows:
                yield f"### {topic}"
                yield table(
                    ("setting", "option", "default", "meaning"),
                    [
                        (
                            *row[:3],
                            row[3] + (f" For {', '.join(takers)}." if len(takers) < len(names) else ""),
                        )
                        for row, takers in rows.items()
                    ],
                )


def call(name, function):
    """A signature as it is called, without annotations."""
    own = [one for key, one in inspect.signature(function).parameters.items() if key != "self"]
    return f"{name}{inspect.Signature([one.replace(annotation=one.empty) for one in own])}"


def documentation(thing):
    return inspect.getdoc(thing) or ""


def members(kind):
    """The fields of a class, and the methods and properties that have a docstring."""
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("sdflmq_pso")]
    fields = [name for base in ours for name in inspect.get_annotations(base) if not name.startswith("_")]
    if fields := [name for name in fields if name != "model_config"]:
        yield f"Fields: {', '.join(f'`{name}`' for name in dict.fromkeys(fields))}."
    rows = {}
    for base in ours:
        for name, member in vars(base).items():
            callable_or_property = inspect.isfunction(member) or isinstance(member, property)
            if callable_or_property and member.__doc__ and not name.startswith("_"):
                shown = name if isinstance(member, property) else call(name, member)
                rows[name] = f"`{shown}`", prose(member.__doc__)
    if rows:
        yield table(("member", "meaning"), rows.values())


def python():
    yield "## Functions"
    for name, function in SHOWN.items():
        if inspect.isfunction(function):
            yield from (
                f"### `fl.{name}`",
                f"```python\n{call(f'fl.{name}', function)}\n```",
                documentation(function),
            )
    yield "## Classes"
    for name, kind in (*SHOWN.items(), ("Background", Background)):
        if inspect.isclass(kind):
            yield from (f"### `{'fl.' * (name in SHOWN)}{name}`", documentation(kind), *members(kind))


def pages():
    """What each page should hold, by its path."""
    written = {}
    for blocks in (commands, settings, python):
        page = REFERENCE / f"{blocks.__name__}.md"
        introduction = page.read_text(encoding="utf-8").partition(MARKER)[0]
        written[page] = "\n\n".join(filter(None, [introduction + MARKER.strip(), *blocks()])) + "\n"
    return written


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
