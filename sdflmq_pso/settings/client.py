"""A client's settings: the keywords of `join`, and the options of `sdflmq-pso client`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION
from sdflmq_pso.settings.checks import UserPath, checked_by
from sdflmq_pso.settings.config_file import read_config
from sdflmq_pso.settings.group import FEDERATION, PRIVACY, TRAINING, Group, option


def _protections(given: Any) -> list[str]:
    """Read "mask" and "seal" in any letter case, from a list or from text with commas."""
    if isinstance(given, str):
        words = given.lower().replace(",", " ").split()
    elif isinstance(given, Iterable):
        words = [word for part in given for word in _protections(part)]
    else:
        words = [] if given is None else [repr(given)]
    if unknown := sorted({*words} - {"mask", "seal"}):
        raise InputError(f"require takes mask and seal, got {unknown[0]!r:.80}")
    return sorted({*words})


class ClientSettings(Group):
    broker: str = option(..., FEDERATION, "mqtt://host:port, mqtts://host:port, or ws:// or wss://.")
    name: Annotated[str, checked_by("protocol.topics:check_name")] = option(
        ..., FEDERATION, "This client's name, unique within the federation."
    )
    federation: Annotated[str, checked_by("protocol.topics:check_name", "federation")] = option(
        DEFAULT_FEDERATION, FEDERATION, "Its name on the broker."
    )
    credentials: UserPath | None = option(None, FEDERATION, "This client's folder from provision.")
    site: str | None = option(None, FEDERATION, "Its site, behind your own bridge.", shown="the broker's")
    client_id: str | None = option(None, FEDERATION, "Its MQTT client id.", shown="random")
    publish_rate: float | None = option(
        None, FEDERATION, "The broker's quota of messages a second, sent and received."
    )
    byte_rate: float | None = option(
        None, FEDERATION, "The most bytes to send in a second; at least 128,000."
    )
    patience: Annotated[float, Field(gt=0)] = option(
        600.0, FEDERATION, "Seconds to wait for a coordinator. A service's client waits for ever."
    )
    state: UserPath | None = option(
        None,
        FEDERATION,
        "A folder that keeps the live version and the ε spent through a restart.",
        shown="only the ε, in ~/.local/state/sdflmq-pso",
    )
    stays: bool = Field(
        False, description="Outlast every run, and start without the broker, as a gateway does."
    )
    aggregates: bool = Field(True, description="False keeps it from aggregating, as --never-aggregate does.")
    slowdown: float = Field(1.0, ge=1, le=1000, description="Emulate a processor so many times slower.")

    require: Annotated[list[str], BeforeValidator(_protections)] = option(
        [], PRIVACY, "Refuse a job without mask, or without seal. May be repeated."
    )
    seal: bool | None = option(
        None, PRIVACY, "Work only in sealed runs.", shown="if --credentials has keys", flag="seal/--no-seal"
    )
    max_epsilon: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = option(
        None, PRIVACY, "The most ε to spend over all runs. Refuses a job without --epsilon."
    )
    max_delta: Annotated[float, Field(gt=0, lt=1)] = option(1e-5, PRIVACY, "The δ of --max-epsilon.")

    @classmethod
    def gather(
        cls, arguments: Mapping[str, Any], config: Path | str | None = None, *, environment: bool = True
    ) -> Self:
        """An argument beats the environment, which beats the config file. Requirements add up.

        `SDFLMQ_REQUIRE` counts even without `environment`, since it can only add a protection.
        """
        layers = [read_config(config), cls.environment() if environment else {}, arguments]
        given = {name: value for layer in layers for name, value in layer.items()}
        required = [os.environ.get("SDFLMQ_REQUIRE"), *(layer.get("require") for layer in layers)]
        return cls.checked(given | {"require": required})


class TaskClientSettings(ClientSettings):
    """For a client that trains a built-in task."""

    data: UserPath | None = option(None, TRAINING, "A file or folder. Without it, data is generated.")
    shard: str | None = option(None, TRAINING, "I/N, to use part I of N of the data.")
