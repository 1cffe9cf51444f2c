"""Everything that users' programs may rely on, a line each: `python -m tests.release.surface`."""

import dataclasses
import inspect

import typer
from pydantic import BaseModel

import sdflmq_pso
import sdflmq_pso.placement
import sdflmq_pso.tasks
from sdflmq_pso.api.tune_settings import TuneSettings
from sdflmq_pso.cli import app
from sdflmq_pso.protocol.messages import ChunkHeader, Document
from sdflmq_pso.protocol.topics import Topics


def flags():
    """By command."""
    commands = typer.main.get_command(app).commands
    return {name: {opt for param in own.params for opt in param.opts} for name, own in commands.items()}


def _parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = f" at {place}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        if parameter.name not in ("self", "cls"):
            yield f"{name}({parameter.name}){where}{default}"


def _describe(name, thing):
    yield name
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from _parameters(name, thing)
    elif isinstance(thing, type) and issubclass(thing, BaseModel):
        yield from (f"{name}.{field}" for field in thing.model_fields)
    elif isinstance(thing, type):
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        for member in sorted({*vars(thing), *(field.name for field in fields)}):
            if not member.startswith("_"):
                yield from _describe(f"{name}.{member}", getattr(thing, member, None))


def wire_keys(message):
    return [field.alias or name for name, field in message.model_fields.items()]


def surface():
    lines = [f"command {name} {flag}" for name, own in flags().items() for flag in own]
    lines += [f"setting {name}" for name in TuneSettings.model_fields]
    lines += [f"topic {topic}" for topic in Topics("F").of_client("N") + Topics("F").of_coordinator()]
    for message in (*Document.__args__, ChunkHeader):
        lines += [f"message {message.model_fields['kind'].default}.{key}" for key in wire_keys(message)]
    for module in (sdflmq_pso, sdflmq_pso.placement, sdflmq_pso.tasks):
        for name in module.__all__:
            lines += _describe(f"{module.__name__}.{name}", getattr(module, name))
    return sorted(set(lines))


if __name__ == "__main__":
    print(*surface(), sep="\n")
