"""A command's options, made from the settings when that command is run or asked for its help."""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import typer
from typer.core import TyperCommand

from sdflmq_pso.errors import InputError

if TYPE_CHECKING:
    from sdflmq_pso.settings.group import Group

Function = Callable[..., None]
# By command: the class that it is made with.
CLASSES: dict[Function, type[TyperCommand]] = {}
_METAVARS: dict[Any, str] = {dict: "KEY=VALUE", list: "NAME"}


class _ByTopic(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        from sdflmq_pso.settings.group import TOPICS

        topics: dict[str, list[tuple[str, str]]] = {topic: [] for topic in ("Arguments", "Options", *TOPICS)}
        for parameter in self.get_params(ctx):
            usual = f"{parameter.param_type_name.title()}s"
            if row := parameter.get_help_record(ctx):
                topics.setdefault(getattr(parameter, "rich_help_panel", None) or usual, []).append(row)
        for topic, rows in topics.items():
            if rows:
                with formatter.section(topic):
                    formatter.write_dl(rows)


def with_options(
    *, settings: str = "sdflmq_pso.api.settings:Settings", without: Collection[str] = (), config: bool = True
) -> Callable[[Function], Function]:
    """Give a command that takes `**given` an option for each setting, None unless the user sets it.

    `settings` names the group, and `without` the settings to leave out. `config` adds `--config`.
    """

    def decorate(function: Function) -> Function:
        own = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]

        @cache
        def whole() -> Any:
            file = typer.Option(help="A TOML file of settings.", envvar="SDFLMQ_CONFIG")
            made = [_parameter("config", Path, file)] if config else []
            made += _options(resolve_name(settings), without)
            app = typer.Typer(add_completion=False, rich_markup_mode=None)
            app.command(cls=_ByTopic)(_sign(function, own + made))
            return typer.main.get_command(app)

        class Deferred(TyperCommand):
            """Lets the list of commands be shown without importing the settings."""

            params = property(lambda _: whole().params, lambda *_: None)

            def make_context(self, *arguments: Any, **keywords: Any) -> Any:
                return whole().make_context(*arguments, **keywords)

        CLASSES[_sign(function, own)] = Deferred
        return function

    return decorate


def _options(settings: "type[Group]", without: Collection[str]) -> Iterator[inspect.Parameter]:
    for name, field in settings.model_fields.items():
        about = field.json_schema_extra
        if name in without or not isinstance(about, dict):
            continue
        kind = str if about["text"] else _kind(field.annotation)
        topic, default = str(about["topic"]), field.default
        shown = about["shown"] or (kind in (str, int, float) and default is not None and str(default))
        note = "required" if field.is_required() else shown and f"default: {str(shown).removesuffix('.0')}"
        option = typer.Option(
            f"--{about['flag'] or name}".replace("_", "-"),
            help=f"{field.description}  [{note}]" if note else field.description,
            metavar=_METAVARS.get(get_origin(field.annotation)),
            rich_help_panel=topic,
        )
        yield _parameter(name, kind, option)
        for short, (kind, text) in settings.shorthands.items() if name == settings.short_for else ():
            yield _parameter(short, kind, typer.Option(help=text, rich_help_panel=topic))


def _kind(annotation: Any) -> Any:
    """The type of a setting's option. That of a union is its first member's."""
    if get_origin(annotation) in (dict, list):
        return list[str]
    if inner := get_args(annotation):
        return _kind(inner[0])
    return annotation if annotation in (bool, int, float, Path) else str


def _parameter(name: str, kind: Any, option: Any) -> inspect.Parameter:
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _sign(function: Function, parameters: list[inspect.Parameter]) -> Function:
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def as_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """The options that are set, as settings. Those that take KEY=VALUE become tables."""
    return {
        name: _pairs(name, value) if name in ("params", "space", "emulate_slow") else value
        for name, value in given.items()
        if value not in (None, [], ())
    }


def _pairs(name: str, texts: Collection[str]) -> dict[str, Any]:
    """A value is read as in a config file where it can be, and is text otherwise."""
    import tomllib

    pairs: dict[str, Any] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            flag = "param" if name == "params" else name.replace("_", "-")
            raise InputError(f"--{flag} takes KEY=VALUE, got {text!r}")
        pairs[key] = value
        with suppress(ValueError, RecursionError):
            if "#" not in value and isinstance(
                typed := tomllib.loads(f"v = {value}")["v"], int | float | list
            ):
                pairs[key] = typed
    return pairs
