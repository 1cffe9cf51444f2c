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

# Old enough for the runtimes that small devices have.
_OPSETS, _FORMAT = {"": 13, "ai.onnx.ml": 2}, 7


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
        domain = "ai.onnx.ml" if operator == "LabelEncoder" else ""
        node = helper.make_node(
            operator, [own.name for own in inputs], [result.name], domain=domain, **attributes
        )
        self.graph.nodes.append(node)
        return result

    def __add__(self, other: Any) -> "Value":
        return self.then("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.then("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.then("Div", other)

    def along(self, operator: str, *axes: int) -> "Value":
        """For Squeeze, Unsqueeze and ReduceSum."""
        return self.then(operator, self.graph.integers(axes))

    def astype(self, dtype: DTypeLike) -> "Value":
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), gives=dtype)

    def cut(self, axis: int, start: int, end: int = 2**31) -> "Value":
        return self.then("Slice", *(self.graph.integers([at]) for at in (start, end, axis)))

    def take(self, axis: int, index: int) -> "Value":
        return self.then("Gather", self.graph.integers(index), axis=axis)

    def column(self) -> "Value":
        """As float32, with a last axis on which inputs are joined."""
        return self.astype(np.float32).along("Unsqueeze", -1)

    def lookup(self, labels: Sequence[str], rows: Any) -> "Value":
        """Each label's row. Any other text gets the row after theirs."""
        places = {"values_int64s": list(range(len(labels))), "default_int64": len(labels)}
        found = self.then("LabelEncoder", keys_strings=list(labels), gives=np.int64, **places)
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
