"""A fleet's description: the file under `compose/` that Compose extends and `sdflmq-pso fleet` reads."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from docker.errors import DockerException
from docker.utils import parse_bytes
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from sdflmq_pso.errors import InputError, explain

# The containers that every fleet has beside its clients.
BROKER, COORDINATOR = "broker", "coordinator"


def _size(given: Any) -> Any:
    try:
        return parse_bytes(given) if isinstance(given, str) else given
    except DockerException:
        raise ValueError(f"{given!r} is not a size such as 512m or 2g") from None


# The engine refuses less than 6 MiB.
Size = Annotated[int, BeforeValidator(_size), Field(ge=6 << 20)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")]


class Limits(BaseModel):
    """One client's container, in Compose's own keys. Without `memswap_limit` it has no swap."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    image: Literal["sdflmq-pso", "sdflmq-pso-edge"] = "sdflmq-pso"
    cpus: float = Field(ge=0.01, allow_inf_nan=False)
    mem_limit: Size
    memswap_limit: Size | None = None
    # Only Compose needs to be told how an image is built.
    build: Any = None

    @property
    def swap(self) -> int:
        return (self.memswap_limit or self.mem_limit) - self.mem_limit

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.swap < 0:
            raise ValueError("memswap_limit is memory plus swap, so it cannot be less than mem_limit")
        return self


class Fleet(BaseModel):
    """Clients by name. The nth of them takes the nth shard of the data."""

    clients: dict[Name, Limits] = Field(alias="services", min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.clients:
            if name.lower() in (BROKER, COORDINATOR):
                raise ValueError(f"a client cannot be called {name!r}")
        return self


def find_project() -> Path:
    """The source tree to build images from: the current one, or the one that holds this package."""
    for folder in (Path.cwd(), *Path.cwd().parents, Path(__file__).parents[2]):
        if (folder / "compose" / "Dockerfile").is_file() and (folder / "sdflmq_pso").is_dir():
            return folder
    raise InputError("a fleet's images are built from source: run this inside a checkout of sdflmq-pso")


def load_fleet(which: str, project: Path) -> Fleet:
    """Read a fleet given by the name of a file in `compose/`, or by a path."""
    known = {path.stem: path for path in sorted((project / "compose").glob("*.yaml"))}
    path = known.get(which.lower(), Path(which))
    if not path.is_file():
        raise InputError(f"fleet must be {', '.join(known)} or a YAML file, got {which!r}")
    try:
        description = yaml.safe_load(path.read_bytes())
        if not isinstance(description, dict):
            raise InputError(f"{path} must list its clients under 'services'")
        return Fleet.model_validate(description)
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from None
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None
