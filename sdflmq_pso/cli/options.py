"""The options that several commands share, each written once."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sdflmq_pso.errors import InputError

# By setting: its type and its help. The defaults and the checks are those of `api.settings.Settings`.
Options = dict[str, tuple[Any, str]]

RUN: Options = {
    "task": (str, "traffic, mlp, maintenance or csv."),
    "param": (list[str], "A hyperparameter as KEY=VALUE, such as lr=0.01. May be repeated."),
    "layers": (int, "Short for --param layers=N."),
    "neurons": (int, "Short for --param neurons=N."),
    "epochs": (int, "Short for --param epochs=N."),
    "broker": (str, "mqtt://host:port or mqtts://host:port."),
    "federation": (str, "Its name on the broker. [default: default]"),
    "rounds": (int, "[default: 10]"),
    "placement": (str, "pso, pso-total, flag-swap, random, round-robin or fixed. [default: pso]"),
    "depth": (int, "Levels of aggregators. Without --depth and --width, pso chooses the shape."),
    "width": (int, "Child aggregators of each aggregator."),
    "codec": (str, "json, binary, or for thin links fp16 or int8. [default: json]"),
    "round_timeout": (float, "Seconds after which stragglers are left out. [default: 600]"),
    "start_timeout": (float, "Seconds to wait for the first clients. [default: no limit]"),
    "quorum": (int, "Contributors that a round needs. [default: a majority]"),
    "fraction": (float, "The share of clients that train in each round. [default: 1]"),
    "optimiser": (str, "fedavg, fedavgm, fedadam or fedyogi. [default: fedavg]"),
    "server_lr": (float, "The optimiser's learning rate. [default: 1 for fedavgm, else 0.01]"),
    "evaluate_every": (int, "Evaluate every Nth round, and the last. [default: 1]"),
    "track": (str, "Also send each round's figures to tensorboard, mlflow, or both with a comma."),
    "seed": (int, "[default: 0]"),
    "out": (Path, "The run folder, new or empty. [default: a new one in runs/]"),
    "resume": (bool, "Go on with the run in --out, or with the last unfinished one in runs/."),
    "config": (Path, "A TOML file of settings."),
}
LOCAL: Options = {
    "data": (Path, "A file or folder. Without it, data is generated."),
    "clients": (int, "[default: what the task finds in the data]"),
    "engine": (str, "The broker to start without --broker: auto, mosquitto or amqtt. [default: auto]"),
    "emulate_slow": (list[str], "Emulate a slow device as NAME=FACTOR; NAME may hold *. May be repeated."),
}
REMOTE: Options = {
    "min_clients": (int, "Clients to wait for before the first round."),
    "credentials": (Path, "The coordinator's folder from provision."),
}


def with_options(options: Options) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command that takes `**given` these options, each None unless the user sets it."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
        for name, (kind, text) in options.items():
            envvar = "SDFLMQ_CONFIG" if name == "config" else None
            option = Option(f"--{name.replace('_', '-')}", help=text, envvar=envvar)
            annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return function

    return decorate


def as_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Turn the options into settings."""
    arguments = dict(given)
    arguments["params"] = _pairs("--param", arguments.pop("param"))
    for key in arguments.keys() & {"emulate_slow", "space"}:
        arguments[key] = _pairs(f"--{key.replace('_', '-')}", arguments[key]) or None
    return arguments


def _pairs(flag: str, texts: list[str] | None) -> dict[str, Any]:
    """A value is read as in a config file where it can be, and is text otherwise."""
    import tomllib

    pairs: dict[str, Any] = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise InputError(f"{flag} takes KEY=VALUE, got {text!r}")
        pairs[key] = value
        with suppress(tomllib.TOMLDecodeError):
            if "#" not in value and isinstance(
                typed := tomllib.loads(f"v = {value}")["v"], int | float | list
            ):
                pairs[key] = typed
    return pairs
