"""Prices rows from a folder of look-up tables, as docs/tariffs.md says. It uses only the standard library."""

import csv
import json
import math
from pathlib import Path


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def matches(line, row, listed):
    for header, cell in line.items():
        if header.endswith("_from"):
            column = header.removesuffix("_from")
            value, below = row[column], line[f"{column}_below"]
            if value is None or cell == "(missing)":
                if not (value is None and cell == "(missing)"):
                    return False
            elif not float(cell or -math.inf) <= value < float(below or math.inf):
                return False
        elif header != "relativity" and not header.endswith("_below"):
            level = "(missing)" if row[header] is None else str(row[header])
            if cell != (level if level in listed[header] or row[header] is None else "(other)"):
                return False
    return True


def prices(folder, rows):
    """None for a row that some table has no line for."""
    folder = Path(folder)
    index = json.loads((folder / "tables.json").read_text("utf-8"))
    tables = []
    for path in folder.glob("*.csv"):
        gaps = folder / "missing" / path.name
        lines = read(path) + (read(gaps) if gaps.exists() else [])
        tables.append((lines, {header: {line[header] for line in lines} for header in lines[0]}))
    results = []
    for row in rows:
        by_table = [[line for line in lines if matches(line, row, listed)] for lines, listed in tables]
        assert all(len(lines) <= 1 for lines in by_table)
        if not all(by_table):
            results.append(None)
            continue
        rate = math.prod(float(line["relativity"]) for (line,) in by_table)
        rate = min(max(rate, index["minimum"] or 0), index["maximum"] or math.inf)
        results.append(rate * (row[index["exposure"]] if index["exposure"] else 1))
    return results
