"""Answers as plain data: JSON and arrays of numbers. Reading them runs no code, and loses no bit."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Packed(NamedTuple):
    facts: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


def to_bytes(answers: Sequence[Packed]) -> bytes:
    """A line of JSON, which also describes the arrays, and then the arrays."""
    header = [
        (facts, {name: (array.dtype.str, array.shape) for name, array in arrays.items()})
        for facts, arrays in answers
    ]
    buffers = [array.tobytes() for answer in answers for array in answer.arrays.values()]
    return b"".join([json.dumps(header).encode(), b"\n", *buffers])


def from_bytes(content: bytes) -> list[Packed]:
    position = content.index(b"\n") + 1
    answers = []
    for facts, layouts in json.loads(content[:position]):
        arrays = {}
        for name, (dtype, shape) in layouts.items():
            unaligned = np.frombuffer(content, dtype, math.prod(shape), position)
            arrays[name] = unaligned.reshape(shape).copy()
            position += unaligned.nbytes
        answers.append(Packed(facts, arrays))
    return answers
