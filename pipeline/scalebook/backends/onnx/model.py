"""The whole model: an input for each raw column, and one output, which is NaN in a row that is refused."""

import json
from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np

from scalebook.apply.intake import Preparation
from scalebook.backends.onnx.expressions import Expressions
from scalebook.backends.onnx.graph import FLOAT64, INT64, TEXT, Graph
from scalebook.backends.onnx.inputs import Inputs
from scalebook.design import nodes
from scalebook.design.design import Design
from scalebook.design.dummies import Dummy, size_of
from scalebook.errors import ConfigError


def serialized_model(preparation: Preparation, predict: bool, output: str) -> bytes:
    design = preparation.design
    if not predict and not design.features:
        raise ConfigError("this artifact has no feature to scale", "Export its prediction, with --predict.")
    numbers = design.prediction_numbers if predict else design.numbers
    input_types = dict.fromkeys(design.ingredients_of(*(number.column for number in numbers)), FLOAT64)
    input_types |= {category.column: TEXT for category in design.categories}
    _check_names(input_types, output)
    graph = Graph(input_types, output)
    inputs = Inputs(graph, design, numbers)
    expressions = Expressions(graph, inputs.tensors)
    metadata = {"scalebook.artifact": preparation.id}
    if predict:
        return graph.serialized(_prediction(design, graph, expressions, inputs.refusals), None, metadata)
    metadata["scalebook.features"] = json.dumps(design.names)
    features = _features(design, graph, expressions, inputs.refusals)
    return graph.serialized(features, len(design.features), metadata)


def _check_names(input_types: Mapping[str, int], output: str) -> None:
    if not input_types:
        raise ConfigError(
            "this artifact reads no column, and an ONNX model needs an input to count its rows",
            "Use the constant that `scalebook show` prints, or fit with a feature or an exposure.",
        )
    if "" in input_types:
        raise ConfigError("a column has no name, and an ONNX input needs one", "Name it, and fit again.")
    if not output or output in input_types:
        raise ConfigError(
            f"an ONNX model's output needs a name that no input has, and {output!r} is not one",
            "Name the output with --as.",
        )


def _prediction(design: Design, graph: Graph, expressions: Expressions, refusals: list[str]) -> str:
    mean = design.model.mean_of(design.tabulated_predictor)
    prediction = expressions.of(mean)
    refusals = [*refusals, *expressions.outside_domains([mean]), graph.apply("IsInf", prediction)]
    return graph.nan_where(graph.any_of(refusals), prediction)


def _features(design: Design, graph: Graph, expressions: Expressions, refusals: list[str]) -> str:
    matrix = graph.apply("Concat", *_blocks(design, graph, expressions), axis=1)
    refusals = [*refusals, *expressions.outside_domains([feature.value for feature in design.features])]
    return graph.apply("Mul", matrix, graph.as_column(graph.one_or_nan(graph.any_of(refusals))))


def _blocks(design: Design, graph: Graph, expressions: Expressions) -> Iterator[str]:
    """The features from left to right. Neighbouring dummies of one code are one block."""
    codes, dummies = {}, {}
    for code, by_value in design.dummies.items():
        for value, dummy in by_value.items():
            codes[dummy.position], dummies[dummy.position] = code, (value, dummy)
    level_counts = {category.column: len(category.levels) for category in design.categories}
    for block_code, positions in groupby(range(len(design.features)), codes.get):
        if block_code is None:
            yield from (graph.as_column(expressions.of(design.features[index].scaled)) for index in positions)
        else:
            block = dict(dummies[index] for index in positions)
            yield _dummy_block(graph, expressions, block_code, size_of(block_code, level_counts), block)


def _dummy_block(
    graph: Graph, expressions: Expressions, code: nodes.Code, size: int, dummies: Mapping[int, Dummy]
) -> str:
    """Each row starts with all dummies off, or all missing. Then the one that its code names is set."""
    all_off = [dummy.off for dummy in dummies.values()]
    all_missing = [dummy.if_missing for dummy in dummies.values()]
    is_missing = graph.apply("Cast", expressions.is_missing(code), to=INT64)
    start = graph.apply("Gather", graph.constant([all_off, all_missing]), is_missing)
    # A value without a dummy sets the first one to what it already is. The last entries are for missing.
    places, settings = np.zeros(size + 1, np.int64), np.array([*[all_off[0]] * size, all_missing[0]])
    for place, (value, dummy) in enumerate(dummies.items()):
        places[value], settings[value] = place, dummy.on
    updates = [graph.as_column(graph.entries(table, expressions.of(code))) for table in (places, settings)]
    return graph.apply("ScatterElements", start, *updates, axis=1)
