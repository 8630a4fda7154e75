"""In Python, a message cites keywords and functions. On the command line it cites flags and commands."""

import ast
import pickle
import re
import tomllib

import polars as pl
import pytest

import scalebook as sb
from scalebook.errors import EXTRAS, extra
from scalebook.wording import worded
from support import ROOT, fit, policies


@pytest.mark.parametrize(
    ("written", "in_python"),
    [
        ("If they are meant, pass --accept.", "If they are meant, pass accept=True."),
        ("Pass --backfill to scale it, or --no-gate.", "Pass backfill=True to scale it, or gate=False."),
        ("Give -o FILE, or a store with --store.", "Give output=FILE, or a store with `store`."),
        ("--as-of and --as-of-key each give a time", "`as_of` and `as_of_key` each give a time"),
        ("--under limits --outputs, which", "`under` limits outputs=True, which"),
        ("or -o model.onnx for ONNX.", "or output='model.onnx' for ONNX."),
        ("Name the new column with --as", "Name the new column with `as_`"),
        ("Pass --partition-by day --partition-by shop.", "Pass partition_by=['day', 'shop']."),
        ("such as --store s3://bucket/store.", "such as store='s3://bucket/store'."),
        ("--set a.b=0.1 or --set c=2.", "set='a.b=0.1' or set='c=2'."),
        ("`scalebook log --artifact 1a2b` lists them", "Store.log(artifact='1a2b') lists them"),
        ("Draft a config: scalebook init a.csv", "Draft a config: sb.init('a.csv')"),
        ("Run: scalebook verify ARTIFACT --recompute.", "Run: Store.verify(ARTIFACT, recompute=True)."),
    ],
)
def test_flags_become_keywords(written, in_python):
    assert worded(written) == worded(in_python) == in_python


@pytest.mark.parametrize(
    "text",
    ["has '--accept' in row 2", "in/--accept.csv", "a--accept", "lacks --my-column", "day-o is -o.csv"],
)
def test_users_text_stays(text):
    assert worded(text) == text


def messages_in_the_source():
    """Every text but the docstrings, the commands' own output and the help of the flags."""
    for path in (ROOT / "pipeline/scalebook").rglob("*.py"):
        if path.parent.name == "cli" or path.name in ("wording.py", "options.py"):
            continue
        tree = ast.parse(path.read_text())
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield path, node.value


def test_no_message_cites_what_a_program_lacks():
    """A wheel has no docs folder, and a flag that no verb has cannot become a keyword."""
    for path, text in messages_in_the_source():
        assert not re.search(r"(?<![\w/])docs/", text), path
        if path.parent.name != "reports":
            assert not re.search(r"(?<!\S)--[a-z]", worded(text)), path


def test_one_error_through_both_interfaces(cli):
    artifact = fit(policies(), numeric=["age", "mileage"])
    artifact.save("a.parquet")
    scaled = artifact.transform(policies())
    scaled.write_parquet("scaled.parquet")
    assert ", --assume-raw.\n" in cli("transform", "a.parquet", "scaled.parquet", "-o", "o.csv", status=3).err
    for call in (lambda: artifact.transform(scaled), lambda: sb.transform(artifact, scaled, "o.csv")):
        with pytest.raises(sb.DataError, match=r", assume_raw=True\.$") as raised:
            call()
        assert "--" not in raised.value.remedy + repr(raised.value)
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_library_that_is_too_old_is_not_called_absent():
    with pytest.raises(sb.ConfigError) as raised, extra("sklearn", "scalebook.sklearn"):
        from sklearn.utils.validation import a_function_of_later_versions  # noqa: F401
    assert re.match(
        r"scalebook.sklearn needs scikit-learn>=1.6, and cannot use scikit-learn 1\.", str(raised.value)
    )
    assert 'pip install "scikit-learn>=1.6"' in raised.value.remedy


def test_the_extras_are_those_of_the_project():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {name: [requirement] for name, requirement in EXTRAS.items()} == {
        name: declared[name] for name in EXTRAS
    }


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": {"alpha": 1}}, "unknown key model.alpha; the penalty's strength is model.penalty"),
        ({"model": {"solver": "cd"}}, "unknown key model.solver; the keys there are family, power"),
        ({"categorical": [3, 4]}, "columns.categorical has 3, which should be a column's name, in quotes\n"),
        ({"weight": 0}, "columns.weight is 0, but should be a column's name, in quotes\n"),
        ({"numeric": ["milage"], "units": {"mileage": "km"}}, "either milage or mileage is mistyped"),
        ({"numeric": ["milage"], "features": {"mileage": {"clip": [0, 1]}}}, "either milage or mileage is"),
        ({"numeric": ["age", "milage"], "interactions": [["age", "mileage"]]}, "either milage or mileage is"),
        ({"categorical": ["regoin"], "reference": {"region": "north"}}, "either regoin or region is"),
    ],
)
def test_a_config_error_names_the_cause(settings, cause):
    with pytest.raises(sb.ConfigError, match=re.escape(cause)):
        fit(policies(), target="cost", **settings)


@pytest.mark.parametrize(
    "rows", ["rows.parquet", "rows.arrow", "rows.csv", "rows.jsonl", ".", "*.parquet", "duckdb:a.db#t", None]
)
def test_swapped_arguments_are_a_wrong_call(cli, rows):
    frame = policies()
    fit(frame, numeric=["age"], target="cost", model={"penalty": 0}).save("a.parquet")
    frame.write_parquet("rows.parquet")
    frame.write_ipc("rows.arrow")
    with pytest.raises(sb.ConfigError, match=r"is not an artifact.*\nName the artifact first"):
        sb.predict(rows or frame, "a.parquet", "priced.csv")
    if rows:
        cli("predict", rows, "a.parquet", "-o", "priced.csv", status=2)


def test_an_artifact_without_its_footer_is_still_damaged():
    fit(policies(), numeric=["age"]).save("a.parquet")
    pl.read_parquet("a.parquet").write_parquet("stripped.parquet")
    with pytest.raises(sb.IntegrityError, match="no manifest"):
        sb.load("stripped.parquet")
