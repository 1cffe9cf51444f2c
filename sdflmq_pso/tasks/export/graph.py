"""Writing an ONNX graph as ordinary expressions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.hashing import WORD

# Old enough for the runtimes that small devices have.
_OPSETS, _FORMAT = {"": 13, "ai.onnx.ml": 2, "com.microsoft": 1}, 7
_DOMAINS = {"LabelEncoder": "ai.onnx.ml", "MurmurHash3": "com.microsoft"}


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. A number or an array in an expression with it takes its type."""

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]

    def then(self, operator: str, *others: Any, gives: DTypeLike | None = None, **attributes: Any) -> "Value":
        """The first output of an ONNX operator, whose first input this is."""
        inputs = [
            own if isinstance(own, Value) else self.graph.constant(np.asarray(own, self.dtype))
            for own in (self, *others)
        ]
        result = Value(self.graph, self.graph.fresh_name(), np.dtype(gives or self.dtype))
        names, domain = [own.name for own in inputs], _DOMAINS.get(operator, "")
        self.graph.nodes.append(helper.make_node(operator, names, [result.name], domain=domain, **attributes))
        return result

    def __add__(self, other: Any) -> "Value":
        return self.then("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.then("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.then("Div", other)

    def __getitem__(self, index: tuple[int | slice, ...]) -> "Value":
        """The last of `index` picks from its axis. Those before it are `:`."""
        axis, at = len(index) - 1, index[-1]
        if isinstance(at, int):
            return self.then("Gather", self.graph.integers(at), axis=axis)
        return self.then(
            "Slice", *(self.graph.integers([n]) for n in (at.start or 0, at.stop or 2**31, axis))
        )

    def abs(self) -> "Value":
        return self.then("Abs")

    def log(self) -> "Value":
        return self.then("Log")

    def relu(self) -> "Value":
        return self.then("Relu")

    def unless(self, condition: "Value", other: Any) -> "Value":
        other = other if isinstance(other, Value) else self.graph.constant(np.asarray(other, self.dtype))
        return condition.then("Where", other, self, gives=self.dtype)

    def along(self, operator: str, *axes: int) -> "Value":
        """For Squeeze and Unsqueeze."""
        return self.then(operator, self.graph.integers(axes))

    def astype(self, dtype: DTypeLike) -> "Value":
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), gives=dtype)

    def column(self) -> "Value":
        """As float32, with a last axis on which inputs are joined."""
        return self.astype(np.float32).along("Unsqueeze", -1)

    def lookup(self, hashes: Sequence[int], rows: Any, buckets: int = WORD) -> "Value":
        """The row for each text's hash, as `hashing.hashed` gives it. Any other gets the row after theirs."""
        flat = self.then("Reshape", self.graph.integers([-1]))
        lower = flat.then("StringNormalizer", case_change_action="LOWER", locale="C")
        own = lower.then("MurmurHash3", gives=np.uint32).astype(np.int64).then("Mod", buckets)
        places = {"values_int64s": list(range(len(hashes))), "default_int64": len(hashes)}
        found = own.then("Reshape", self.then("Shape", gives=np.int64))
        found = found.then("LabelEncoder", keys_int64s=list(hashes), gives=np.int64, **places)
        return self.graph.constant(rows).then("Gather", found)


def side_by_side(columns: Sequence[Value]) -> Value:
    return columns[0].then("Concat", *columns[1:], axis=-1)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.signature: list[str] = []
        self._constants: list[onnx.TensorProto] = []
        self._ends: dict[str, list[onnx.ValueInfoProto]] = {"input": [], "output": []}
        self._names = 0

    def fresh_name(self) -> str:
        self._names += 1
        return f"/{self._names}"

    def constant(self, array: Any) -> Value:
        value = Value(self, self.fresh_name(), np.asarray(array).dtype)
        self._constants.append(numpy_helper.from_array(np.asarray(array), value.name))
        return value

    def integers(self, values: Any) -> Value:
        return self.constant(np.asarray(values, np.int64))

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> Value:
        """`shape` is that of one row of the batch. Text has the type `object`."""
        value = Value(self, name, np.dtype(dtype))
        self._declare("input", value, shape)
        return value

    def output(self, name: str, value: Value, *shape: int) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._declare("output", Value(self, name, value.dtype), shape)

    def _declare(self, end: str, value: Value, shape: Sequence[int]) -> None:
        if any(known.name == value.name for ends in self._ends.values() for known in ends):
            raise InputError(f"the column {value.name!r} has the name of one of the model's outputs")
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        self._ends[end].append(helper.make_tensor_value_info(value.name, kind, ["batch", *shape]))
        sizes = ", ".join(map(str, ["batch", *shape]))
        self.signature.append(
            f"{end} {value.name}: {'string' if value.dtype.kind == 'O' else value.dtype}[{sizes}]"
        )

    def serialised(self, name: str, about: Mapping[str, Any]) -> bytes:
        graph = helper.make_graph(
            self.nodes, name, self._ends["input"], self._ends["output"], self._constants
        )
        used = {node.domain for node in self.nodes}
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items() if opset[0] in used]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_FORMAT, producer_name="sdflmq-pso")
        helper.set_model_props(
            model, {"task": name} | {key: json.dumps(value) for key, value in about.items()}
        )
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise InputError("model.safetensors is not the model that summary.json describes") from error
        return bytes(model.SerializeToString())
