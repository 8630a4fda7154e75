"""What is particular to ONNX. test_same_everywhere.py compares it with a batch on the table of cases."""

import json
import math
import sys
import unicodedata
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalebook as sb
from back_ends import in_onnxruntime
from portfolios import claims, with_tables
from scalebook.design.levels import lookalike_form
from support import fit, require_everything


def with_slopes(scaler, **options):
    slopes = {feature: 0.1 * (place + 1) for place, feature in enumerate(scaler.features)}
    return scaler.with_coefficients({"const": 1, **slopes}, **options)


def onnx_prices(artifact, **columns):
    prices = in_onnxruntime(artifact.to_onnx(predict=True), pl.DataFrame(columns))
    return [None if math.isnan(price) else price for price in prices]


def record_price(artifact, **record):
    try:
        return artifact.predict_record(record)
    except sb.DataError:
        return None


def assert_scales_exactly(artifact, rows):
    features = artifact.transform(rows, accept=True, assume_raw=True)[list(artifact.features)]
    np.testing.assert_array_equal(in_onnxruntime(artifact.to_onnx(), rows), features.to_numpy())


def test_the_command_writes_a_valid_model_that_names_its_artifact(cli):
    scaler = fit({"x": [1, 4], "_0": ["a", "b"]}, numeric=["x"], categorical=["_0"], unseen="reference")
    artifact = with_slopes(scaler, link="log", offset="o")
    artifact.save("a.parquet")
    assert cli("export", "a.parquet", "-o", "scale.onnx").out == "Wrote scale.onnx\n"
    assert sb.export("a.parquet", "price.onnx", predict=True, as_="premium")["output"] == "price.onnx"
    assert Path("scale.onnx").read_bytes() == artifact.to_onnx()

    def declared(path):
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        tensors = [*session.get_inputs(), *session.get_outputs()]
        metadata = session.get_modelmeta().custom_metadata_map
        return {tensor.name: (tensor.type, tensor.shape) for tensor in tensors}, metadata

    number, text = ("tensor(double)", ["rows"]), ("tensor(string)", ["rows"])
    assert declared("scale.onnx") == (
        {"x": number, "_0": text, "features": ("tensor(double)", ["rows", 2])},
        {"scalebook.artifact": artifact.id, "scalebook.features": json.dumps(["x", "_0=b"])},
    )
    assert declared("price.onnx") == (
        {"x": number, "o": number, "_0": text, "premium": number},
        {"scalebook.artifact": artifact.id},
    )


@pytest.mark.parametrize(
    ("column", "arguments", "message"),
    [
        ("x", [], "export needs a format"),
        ("x", ["-o", "m.sql", "--dialect", "duckdb"], "does not end in .onnx"),
        ("x", ["-o", "m.onnx", "--keep", "id"], "only SQL takes --keep"),
        ("x", ["-o", "m.onnx", "--predict"], "it has no model"),
        ("features", ["-o", "m.onnx"], "Name the output with --as"),
        ("", ["-o", "m.onnx"], "a column has no name"),
    ],
)
def test_an_export_that_cannot_work_is_refused(cli, column, arguments, message):
    fit(pl.DataFrame({column: [1, 4]}), numeric=[column]).save("a.parquet")
    assert message in cli("export", "a.parquet", *arguments, status=2).err
    assert not list(Path().glob("m.*"))


def test_without_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("scalebook.backends.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(sb.ConfigError, match='pip install "onnx>='):
        fit({"x": [1, 4]}).to_onnx()


def test_a_model_without_features(capfd):
    rows = claims(200)
    flat = {"numeric": [], "target": "claims", "model": {"family": "poisson", "penalty": 0}}
    rate = fit(rows, exposure="years", **flat)
    assert onnx_prices(rate, years=[0.5, -1.0]) == [pytest.approx(record_price(rate, years=0.5)), None]
    assert not capfd.readouterr().err  # onnxruntime warns of any constant that is not used.
    with pytest.raises(sb.ConfigError, match="no feature to scale"):
        rate.to_onnx()
    with pytest.raises(sb.ConfigError, match="reads no column"):
        fit(rows, **flat).to_onnx(predict=True)


def test_a_refused_cell_gives_nan_even_where_its_slope_is_zero():
    scaler = fit({"x": [1, 4], "c": ["a", "b"]}, numeric=["x"], categorical=["c"])
    artifact = scaler.with_coefficients({"const": 1, "x": 0, "c=b": 0}, link="log", offset="o")
    ordinary = {"x": 1.0, "c": "a", "o": 0.5}
    changes = [{}, *({"x": x} for x in (None, math.inf, -math.inf, 1e101)), {"c": "z"}, {"c": None}]
    changes += [{"o": offset} for offset in (None, -math.inf, 800.0)]
    rows = pl.DataFrame([ordinary | change for change in changes])
    assert onnx_prices(artifact, **rows.to_dict()) == [pytest.approx(math.exp(1.5)), *[None] * 9]
    assert [record_price(artifact, **row) for row in rows[1:].to_dicts()] == [None] * 9


def test_no_rows_and_inputs_of_unequal_length():
    artifact = fit({"x": [1, 4], "c": ["a", "b"]}, numeric=["x"], categorical=["c"], unseen="reference")
    no_rows = pl.DataFrame(schema={"x": pl.Float64, "c": pl.String})
    assert in_onnxruntime(artifact.to_onnx(), no_rows).shape == (0, 2)
    session = onnxruntime.InferenceSession(with_slopes(artifact).to_onnx(predict=True))
    for numbers, texts in ((1, 3), (3, 1)):
        with pytest.raises(Exception, match=r"(?i)shape"):
            session.run(None, {"x": np.ones(numbers), "c": np.array(["a"] * texts, object)})


def test_a_missing_value_that_is_kept_is_nan_in_its_own_features():
    steps = {
        "age": {"bands": [30, 50]},
        "mileage": {"clip": [100, 9000], "spline": "linear", "knots": [5000]},
    }
    rows = claims(200).with_columns(region=pl.when(pl.col("id") % 7 > 0).then("region"))
    columns = {"numeric": ["age", "mileage", "debt"], "categorical": ["region"]}
    artifact = fit(rows, missing="keep", features=steps, interactions=[["debt", "region"]], **columns)
    assert_scales_exactly(artifact, rows)


def test_the_optimiser_moves_no_bit():
    rows = pl.DataFrame({"a": [49.0, 3.0, 7.0], "b": [49.0, 1.0, 2.0]})
    formulas = {"ratio": "1 / a * b", "raised": "abs(a) * (1 + 0.000000001) + b"}
    assert_scales_exactly(fit(rows, derived=formulas, numeric=list(formulas)), rows)
    nearly_standard = pl.DataFrame({"tiny": [1e-60, 4e-60, 9e-60], "unit": [4 - 1e-9, 5, 6 + 1e-9]})
    assert_scales_exactly(fit(nearly_standard, numeric=["tiny", "unit"], missing="mean"), nearly_standard)


def test_log1p_keeps_the_digits_of_small_values():
    rows = pl.DataFrame({"x": [1e-17, 3e-16, 2e-15, 9e-14]})
    artifact = fit(rows, features={"x": {"function": "log1p"}})
    np.testing.assert_allclose(in_onnxruntime(artifact.to_onnx(), rows), artifact.transform(rows), rtol=1e-13)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 8, 99])
def test_a_value_at_an_edge_is_in_the_band_above(count):
    edges = np.arange(1, count + 1) / 7
    rows = pl.DataFrame({"x": np.concatenate([edges, np.nextafter(edges, 0), [-1, 99]])})
    assert_scales_exactly(fit(rows, features={"x": {"bands": edges.tolist()}}), rows)


def test_a_marker_that_has_been_a_float32_is_not_taken_for_a_number():
    artifact = with_slopes(fit({"x": [1, 4]}, missing="mean", reading={"missing_values": [-999.9, 1e200]}))
    assert onnx_prices(artifact, x=[-999.9, 1e200, float(np.float32(-999.9))]) == [1, 1, None]


def test_integers_booleans_and_nulls_as_a_service_prints_them():
    training = {"doors": [2, 3, 4, None], "urban": [True, False, True, False]}
    artifact = with_slopes(fit(training, categorical=["doors", "urban"], missing="mean", unseen="reference"))
    sent = {"doors": ["3", "4.0", "", "9", "None", "null"], "urban": ["true", "False", "TRUE", *["true"] * 3]}
    meant = [(3, True), (4, False), (None, True), (9, True)]
    prices = [record_price(artifact, doors=doors, urban=urban) for doors, urban in meant]
    assert onnx_prices(artifact, **sent) == [*prices, None, None]


def test_a_column_of_levels_that_a_formula_reads_too():
    training = {"doors": [2, 3, 4, 4], "x": [1.0, 5.0, 2.0, 8.0]}
    columns = {"derived": {"each": "x / doors"}, "numeric": ["each"], "categorical": ["doors"]}
    artifact = with_slopes(fit(training, unseen="reference", **columns))
    prices = onnx_prices(artifact, doors=["3", "4.0", "", "many"], x=[2.0] * 4)
    assert prices == [*(record_price(artifact, doors=doors, x=2.0) for doors in (3, 4)), None, None]


LEVELS = [
    "0",
    "20",
    "2.50",
    "1.5",
    "Örebro",
    "İzmir",
    "ΟΔΟΣ",
    "ガス",
    "한국",
    "a.b (c)*",
    "St. K.",
    "true",
    "x\ny",
]
STRANGERS = ["new", "Zürich", "東京", "200", "01234", "aXb (c)", "b20"]
RESPELLINGS = [
    *(str.upper, str.lower, str.swapcase, str.title),
    *(lambda text, form=form: unicodedata.normalize(form, text) for form in ("NFD", "NFKC")),
    *(
        lambda text, end=end: text + end
        for end in (" ", "\0", "\u3000", ".", "0", ".0", ",0", "e0", "\uff0e")
    ),
    *(lambda text, start=start: start + text for start in ("\t", "\xa0", "0", "+")),
    lambda text: text.replace("K", "\u212a").replace("r", "\uff52").replace("ガ", "\uff76\uff9e"),
    lambda text: text[:-1],
]


@cache
def lenient(similar):
    """Each level has a price of its own, and so have a missing cell and an unseen one."""
    reading = {"similar_levels": similar, "missing_values": [-200, 9.5, "n/a"]}
    training = {"c": [*LEVELS, None]}
    return with_slopes(fit(training, categorical=["c"], missing="mean", unseen="reference", reading=reading))


@pytest.mark.parametrize("similar", ["error", "merge", "keep"])
@given(st.lists(st.sampled_from(RESPELLINGS), max_size=2))
def test_a_text_gets_the_price_of_a_batch_or_nan(similar, respellings):
    artifact, plain = lenient(similar), [*LEVELS, *STRANGERS, "", "-200", "9.5", "n/a"]
    respelled = plain
    for respell in respellings:
        respelled = list(map(respell, respelled))
    respelled = [respell(text) for text in respelled for respell in RESPELLINGS]
    assert onnx_prices(artifact, c=plain) == [record_price(artifact, c=text) for text in plain]
    for text, price in zip(respelled, onnx_prices(artifact, c=respelled), strict=True):
        assert price is None or price == record_price(artifact, c=text), text


def test_no_other_form_of_any_letter_passes_for_an_unseen_level():
    require_everything()
    letters = [chr(point) for point in range(0x30000) if not 0xD800 <= point < 0xE000]
    folds = {letter: lookalike_form(letter) for letter in letters if lookalike_form(letter) != letter}
    levels = sorted({f"<{fold}>" for fold in folds.values()})
    scaler = fit({"c": levels}, categorical=["c"], unseen="reference")
    artifact = scaler.with_coefficients({"const": 1}, absent_as_zero=True)
    texts = [f"<{letter}>" for letter in folds if f"<{letter}>" not in levels]
    assert onnx_prices(artifact, c=["<new>", *texts]) == [1, *[None] * len(texts)]


def test_large_tables_are_look_ups():
    small, large, rows = with_tables(), with_tables(128, 40), claims(300, 1)
    assert len(large.features) > 1800
    for predict in (False, True):
        sizes = [len(onnx.load_from_string(a.to_onnx(predict=predict)).graph.node) for a in (small, large)]
        assert sizes[1] < 1.5 * sizes[0]
    priced = in_onnxruntime(large.to_onnx(predict=True), rows)
    np.testing.assert_allclose(priced, large.predict(rows)["prediction"], rtol=1e-12)


def test_many_long_levels_are_matched_in_silence(capfd):
    letters = np.random.default_rng(0).choice(list("тфцчшщэюяks"), (1500, 24))
    levels = ["".join(name) for name in letters]
    artifact = with_slopes(fit({"c": levels}, categorical=["c"], unseen="reference"))
    texts = [levels[-1], "new", *map(str.upper, levels)]
    assert (
        onnx_prices(artifact, c=texts)
        == [record_price(artifact, c=text) for text in texts[:2]] + [None] * 1500
    )
    assert not capfd.readouterr().err
