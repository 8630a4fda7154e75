"""The nodes as spreadsheet formulas. #N/A stands for missing, and any other error for a refusal."""

from collections.abc import Callable, Mapping

from scalebook.design import nodes

REFUSED = 'VALUE("refused")'
_FUNCTIONS = {
    "log": "LN({0})",
    "log1p": "LN(1+{0})",
    "sqrt": "SQRT({0})",
    "nonnegative": f"IF({{0}}<0,{REFUSED},{{0}})",
    "exp": "EXP({0})",
    "abs": "ABS({0})",
    "logistic": "(1/(1+EXP(MIN(-({0}),709))))",
}


def literal(value: float) -> str:
    text = repr(float(value)).upper().removesuffix(".0")
    return f"({text})" if text.startswith("-") else text


def formula(
    node: nodes.Node, cells: Mapping[nodes.Node, str], range_of: Callable[[tuple[float, ...]], str]
) -> str:
    """`cells` has the nodes that are already on the sheet, and codes there count from 0.

    `range_of` puts a table of numbers in the workbook, since a formula may have only 8,192 characters.
    """

    def of(operand: nodes.Node) -> str:
        return formula(operand, cells, range_of)

    if node in cells:
        return cells[node]
    match node:
        case nodes.Constant(value):
            return literal(value)
        case nodes.Fill(x, value):
            return f"_xlfn.IFNA({of(x)},{of(value)})"
        case nodes.IsMissing(x):
            return f"_xlfn.IFNA(0*{of(x)},1)"
        case nodes.Clip(x, low, high):
            text = of(x) if low is None else f"MAX({of(x)},{literal(low)})"
            return text if high is None else f"MIN({text},{literal(high)})"
        case nodes.AtMost(x, bound):
            return f"IF({of(x)}>{literal(bound)},{REFUSED},{of(x)})"
        case nodes.Function(x, name):
            return _FUNCTIONS[name].format(of(x))
        case nodes.Hinge(x, knot, power):
            return f"MAX({of(x)}-{literal(knot)},0)" + (f"^{power}" if power > 1 else "")
        case nodes.Sum(weights, parts):
            terms = [f"{literal(weight)}*{of(part)}" for weight, part in zip(weights, parts, strict=True)]
            return f"({'+'.join(terms)})"
        case nodes.Product(left, right):
            return f"({of(left)}*{of(right)})"
        case nodes.Extreme(left, right, name):
            return f"{'MIN' if name == 'least' else 'MAX'}({of(left)},{of(right)})"
        case nodes.Affine(x, center, scale):
            return f"(({of(x)}-{of(center)})/{of(scale)})"
        case nodes.Indicator(x, code):
            return f"IF({of(x)}={code},1,0)"
        case nodes.Lookup(x, table):
            return f"INDEX({range_of(table)},{of(x)}+1)"
        case nodes.Band(x, edges):
            return f"SUMPRODUCT(--({of(x)}>={range_of(edges)}))"
        case nodes.Cell(left, right, width):
            return f"({of(left)}*{width}+{of(right)})"
    raise NotImplementedError(node)
