"""A whole version as one safetensors file: what a service sends to its clients, and what they keep."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import orjson
import safetensors
import xxhash
from pydantic import BaseModel

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.tensor_files import UNREADABLE, model_hash, pack
from sdflmq_pso.tensors.weights import Array, numpy_dtype

_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "BOOL": "bool"}


class _About(BaseModel):
    format: Literal[1]
    number: int
    task: str | None
    params: dict[str, Any]
    agreed: dict[str, Any]
    digest: str


@dataclass(frozen=True, eq=False)
class LiveVersion:
    """`task` is None for a user's own model. `agreed` has a built-in task's columns, classes and scaling."""

    number: int
    task: str | None
    params: dict[str, Any]
    agreed: dict[str, Any]
    weights: dict[str, Array]

    def digest(self) -> str:
        """Tells versions apart even if a new service has given their numbers again."""
        about = [self.number, self.task, self.params, self.agreed, model_hash(self.weights)]
        return xxhash.xxh3_128_hexdigest(orjson.dumps(about, option=orjson.OPT_SORT_KEYS))

    def dump(self) -> bytes:
        about = {"number": self.number, "task": self.task, "params": self.params, "agreed": self.agreed}
        text = orjson.dumps({"format": 1, **about, "digest": self.digest()}).decode()
        return pack(self.weights, version=text)

    @classmethod
    def parse(cls, content: bytes) -> Self:
        try:
            tensors = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
            weights = {name: _array(**tensor) for name, tensor in tensors}
            header = orjson.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            about = _About.model_validate_json(header["__metadata__"]["version"])
        except UNREADABLE as error:
            raise InputError("it is damaged, or from a later release") from error
        version = cls(about.number, about.task, about.params, about.agreed, weights)
        if version.digest() != about.digest:
            raise InputError("it is damaged")
        return version


def _array(dtype: str, shape: list[int], data: bytearray) -> Array:
    """safetensors' own reader of bytes does not know bfloat16."""
    kind = dtype.rstrip("0123456789")
    return np.frombuffer(data, numpy_dtype(_KINDS[kind] + dtype.removeprefix(kind))).reshape(shape)
