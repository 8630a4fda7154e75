"""An ONNX graph that is being built. Each tensor is known by its name."""

from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

FLOAT64, INT64, TEXT = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING
_ML = "ai.onnx.ml"
_OPSETS = {"": 20, _ML: 4}  # RegexFullMatch came with 20.
_IR_VERSION = 9  # That of those operator sets. By default, only the newest runtimes would load the model.


class Graph:
    def __init__(self, input_types: Mapping[str, int], output: str) -> None:
        self._input_types = input_types
        self._output = output
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._scalars: dict[str, str] = {}
        taken = {*input_types, output}
        self._free_names = (name for name in map("_{}".format, count()) if name not in taken)
        self.rows = self.apply("Shape", next(iter(input_types)))

    def apply(self, operator: str, *operands: str, **attributes: Any) -> str:
        result = next(self._free_names)
        self._nodes.append(helper.make_node(operator, operands, [result], **attributes))
        return result

    def constant(self, values: ArrayLike) -> str:
        name = next(self._free_names)
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def integer(self, value: int) -> str:
        return self._scalar(np.int64(value))

    def number(self, value: float) -> str:
        scalar = self._scalar(np.float64(value))
        # onnxruntime drops "+ 0" and "* 1", but judges the constant in single precision, where 1 + 1e-9 is 1.
        # It leaves a column of such values alone.
        rounds_to_neutral = 0 < abs(value) < 1e-44 or 0 < abs(value - 1) < 1e-7
        return self.in_every_row(scalar) if rounds_to_neutral else scalar

    def _scalar(self, value: np.generic) -> str:
        if repr(value) not in self._scalars:
            self._scalars[repr(value)] = self.constant(value)
        return self._scalars[repr(value)]

    def in_every_row(self, tensor: str) -> str:
        return self.apply("Expand", tensor, self.rows)

    def as_column(self, tensor: str) -> str:
        """From the shape [rows] to [rows, 1]."""
        return self.apply("Unsqueeze", tensor, self.constant(np.array([1], np.int64)))

    def entries(self, table: ArrayLike, positions: str) -> str:
        """A negative position counts from the end."""
        return self.apply("GatherElements", self.constant(table), positions)

    def encoded(self, texts: str, codes: Mapping[str, int], default: int) -> str:
        keys, values = list(codes), list(codes.values())
        return self.apply(
            "LabelEncoder", texts, domain=_ML, keys_strings=keys, values_int64s=values, default_int64=default
        )

    def any_of(self, conditions: Iterable[str]) -> str:
        """There must be at least one."""
        return reduce(lambda left, right: self.apply("Or", left, right), conditions)

    def nan_where(self, condition: str, values: str) -> str:
        return self.apply("Mul", values, self.one_or_nan(condition))

    def one_or_nan(self, is_nan: str) -> str:
        """Multiplying by this is exact, and quicker than Where."""
        return self.entries([1.0, np.nan], self.apply("Cast", is_nan, to=INT64))

    def serialized(self, result: str, width: int | None, metadata: dict[str, str]) -> bytes:
        """The model whose output is `result`, of the shape [rows] or [rows, width]."""
        inputs = [
            helper.make_tensor_value_info(name, kind, ["rows"]) for name, kind in self._input_types.items()
        ]
        shape: list[str | int] = ["rows"] if width is None else ["rows", width]
        output = helper.make_tensor_value_info(self._output, FLOAT64, shape)
        steps = [*self._nodes, helper.make_node("Identity", [result], [self._output])]
        model = helper.make_model(
            helper.make_graph(steps, "scalebook", inputs, [output], self._constants),
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="scalebook",
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())
