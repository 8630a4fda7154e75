"""A key's one spelling, which decides its side of the split whatever file it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from scalebook import limits
from scalebook.errors import DataError
from scalebook.phrases import quoted
from scalebook.sources.batch import Batch
from scalebook.sources.dates import read_times
from scalebook.sources.input import Input, Piece, joined
from scalebook.sources.table import Selection
from scalebook.sources.values import flag_errors

_TIMESTAMP = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{1,2}:[0-9]{2}"
_ISO = "%Y-%m-%dT%H:%M:%S%.f"


def key_text(batch: Batch, name: str, as_written: bool = False) -> pl.Series:
    cells = batch.column(name)
    if cells.dtype.is_float():
        cells = _as_integers(batch, name, cells)
    text = _as_written(cells, batch.table.cells)
    if not as_written and not cells.dtype.is_numeric():
        text = _canonical(cells, text)
    if batch.table.cells and cells.dtype == pl.String:
        flag_errors(batch, name, text.is_in(batch.table.errors))
        # pandas writes 17850.0 for an id whose column has a gap. Up to 15 digits, none has been lost.
        text = text.str.replace(r"^(-?[0-9]{1,15})[.,]00?$", "$1")
        batch.flag(
            name,
            text.str.contains(r"^-?[0-9]+[.,](0+|[0-9]+[eE]\+[0-9]+)$"),
            "has a key that was written as a float, and would not hash like the original",
            "Export the key as an integer or as text.",
        )
    # A marker such as 9999 is a fine key.
    words = [marker for marker in batch.spelling.markers if not marker[-1:].isdigit()]
    absent = text.is_null() if cells.dtype.is_integer() else text.is_in(["", *words]).fill_null(True)
    batch.flag(name, absent, "has no key", "Give each row a key, or split by another method.")
    return text.fill_null("")


def _as_integers(batch: Batch, name: str, cells: pl.Series) -> pl.Series:
    """A float stands for an integer only where it is whole, and too small to have been rounded."""
    exact_below = limits.EXACT_INTEGERS if cells.dtype == pl.Float64 else 2**24
    cells = cells.fill_nan(None)
    is_inexact = (cells != cells.floor()) | (cells.abs() >= exact_below)
    problem = "has a key that is a fraction, or a float too large to be exact"
    batch.flag(name, is_inexact, problem, "Export the key as an integer or as text.")
    return cells.cast(pl.Int64, strict=False)


def _as_written(cells: pl.Series, typed_by_people: bool) -> pl.Series:
    if isinstance(cells.dtype, pl.BaseExtension):
        cells = cells.ext.storage()
    if cells.dtype == pl.Binary:
        digits = cells.bin.encode("hex")
        return digits.str.replace("^(.{8})(.{4})(.{4})(.{4})(.{12})$", "$1-$2-$3-$4-$5")
    if cells.dtype == pl.Datetime:
        return cells.dt.to_string(_ISO + ("%:z" if getattr(cells.dtype, "time_zone", None) else ""))
    text = cells.cast(pl.String)
    if cells.dtype.is_decimal():
        return text.str.replace(r"\.0+$", "")
    return text.str.strip_chars() if typed_by_people else text


def _canonical(cells: pl.Series, text: pl.Series) -> pl.Series:
    """Trimmed and in form NFC. An instant is in UTC, and midnight without a time zone is its date."""
    if getattr(cells.dtype, "time_unit", None) == "ns":  # Text is read to the microsecond.
        cells = cells.dt.cast_time_unit("us")
        text = _as_written(cells, False)
    text = text.str.strip_chars()
    if text.str.len_bytes().sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFC")
    if getattr(cells.dtype, "time_zone", None):
        return cells.dt.convert_time_zone("UTC").dt.to_string(f"{_ISO}%:z")
    stamps = text.str.contains(_TIMESTAMP).fill_null(False)
    if cells.dtype != pl.Datetime and stamps.any():
        read = read_times(text.set(~stamps, None), None, lambda: None)[0]
        moment = (pl.col("wall") - pl.col("offset").fill_null(0)).cast(pl.Datetime("us")).dt.to_string(_ISO)
        zone = pl.when(pl.col("offset").is_null()).then(pl.lit("")).otherwise(pl.lit("+00:00"))
        text = read.select(moment + zone).to_series().fill_null(text).alias("")
    return text.str.strip_suffix("T00:00:00") if stamps.any() else text


@dataclass(frozen=True)
class _FirstKeys:
    """The first keys of one file."""

    file: str
    keys: pl.Series

    def first(self, pattern: str) -> str | None:
        return next(iter(self.keys.filter(self.keys.str.contains(pattern))), None)


_SAMPLED_KEYS = 2**18  # over all files
_FIRST_KEYS = 2**12  # of each file, at least
_TWINS_BY_CHANCE = 0.001
_PADDED = "^0[0-9]+$"
_ISO_DAY, _PAST_12 = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(T|$)", "(1[3-9]|2[0-9]|3[01])"
# Two spellings that may or may not name the same keys, so that no side can be chosen for them.
_AMBIGUOUS = (
    (r"^[0-9]{4}-.*\+00:00$", r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9:.]+)?$"),
    (_ISO_DAY, r"^([0-9]{1,2}[-/.]([0-9]{1,2}|[A-Za-z]{3})[-/.][0-9]{2,4}|[0-9]{4}/[0-9/]{3,5})( |$)"),
    (_ISO_DAY, r"^(19|20)[0-9]{2}[01][0-9][0-3][0-9]$"),
    (
        rf"^{_PAST_12}[-/.][0-9]{{1,2}}[-/.][0-9]{{4}}( |$)",
        rf"^[0-9]{{1,2}}[-/.]{_PAST_12}[-/.][0-9]{{4}}( |$)",
    ),
    (r"^[0-9a-f]{8}-[0-9a-f-]{27}$", r"^[0-9A-F]{8}-[0-9A-F-]{23}[0-9A-F]*[A-F][0-9]*$"),
)


def refuse_mixed_spellings(inputs: Sequence[Input], names: Sequence[str]) -> None:
    """Compare the first keys of each file."""
    for name in names:
        with_key = [opened for opened in inputs if name in opened.schema]
        dtypes = {opened.schema[name] for opened in with_key}
        has_one_spelling = len(dtypes) == 1 and pl.String() not in dtypes
        if len(with_key) < 2 or has_one_spelling or all(dtype.is_numeric() for dtype in dtypes):
            continue
        samples = [sample for opened in with_key if (sample := _first_keys(opened, name))]
        if samples:
            _refuse_ambiguous(name, samples)
            _refuse_respelled(name, samples)


def refuse_mixed_cases(inputs: Sequence[Input], names: Sequence[str]) -> None:
    """Keys such as p1 and P1, within a file or between two. It looks at the first keys of each."""
    for name in names:
        with_text = [opened for opened in inputs if _has_letters(opened, name)]
        rows = max(_SAMPLED_KEYS // max(len(with_text), 1), _FIRST_KEYS)
        samples = [sample for opened in with_text if (sample := _first_keys(opened, name, rows))]
        if not samples:
            continue
        frames = (sample.keys.to_frame("key").with_columns(file=pl.lit(sample.file)) for sample in samples)
        key, lower = pl.col("key"), pl.col("key").str.to_lowercase()
        keys = pl.concat(frames).unique("key", keep="first", maintain_order=True)
        # Where the case is part of an id, its letters are seldom all in one case, and twins are rare.
        has_one_case = (key == lower) | (key == key.str.to_uppercase())
        twins = keys.with_columns(lower=lower).filter(pl.col("lower").is_duplicated())
        twins = twins.filter(has_one_case.any().over("lower"))
        if twins.height > _TWINS_BY_CHANCE * keys.height:
            (first, file, _), (second, other_file, _) = twins.filter(lower=twins["lower"][0]).head(2).rows()
            problem = _two_spellings(name, first, file, second, other_file).problem
            remedy = 'Write it in one case or, if these are two keys, set split.key_spelling = "as-written".'
            raise DataError(problem, remedy)


def _has_letters(opened: Input, name: str) -> bool:
    dtype = opened.schema.get(name)
    if dtype is None or dtype.is_numeric() or dtype.is_temporal():
        return False
    sample = _first_keys(opened, name)
    return sample is not None and sample.first(r"\p{Cased}") is not None


def _first_keys(opened: Input, name: str, rows: int = _FIRST_KEYS) -> _FirstKeys | None:
    chunk = next(iter(opened.chunks(Selection([name], rows))), None)
    if chunk is None:
        return None
    return _FirstKeys(opened.table.name, key_text(joined([Piece(opened, chunk, 0)]), name))


def _refuse_ambiguous(name: str, samples: Sequence[_FirstKeys]) -> None:
    spellings = list(_AMBIGUOUS)
    padded = next(filter(None, (sample.first(_PADDED) for sample in samples)), None)
    if padded:
        spellings.append((_PADDED, f"^[1-9][0-9]{{0,{len(padded) - 2}}}$"))
    for left, right in spellings:
        with_left = next((sample for sample in samples if sample.first(left)), None)
        if with_left is None:
            continue
        for sample in samples:
            if sample.first(right) and not sample.first(left):
                raise _two_spellings(
                    name, with_left.first(left), with_left.file, sample.first(right), sample.file
                )


def _refuse_respelled(name: str, samples: Sequence[_FirstKeys]) -> None:
    """Keys that differ between files, and never within one, only by case, padding, marks or quotes."""
    rows = max(_SAMPLED_KEYS // len(samples), 64)
    keys = pl.concat(
        sample.keys.head(rows).to_frame("key").with_columns(file=pl.lit(sample.file)) for sample in samples
    ).unique(maintain_order=True)
    key = pl.col("key")
    # In a file that mixes cases, the case may be part of a key.
    folded = pl.when((key == key.str.to_uppercase()).all().over("file")).then(key.str.to_lowercase())
    bare = folded.otherwise(key).str.replace_all(r'^="|"$|\.0+$|,', "").str.replace_all("[/.]", "-")
    groups = keys.group_by(bare.str.replace_all(r"\b0+([0-9])", "$1").alias("bare"), maintain_order=True)
    alike = groups.agg("key", "file").filter(pl.col("key").list.n_unique() > 1)
    is_per_file = alike["file"].list.n_unique() == alike["file"].list.len()
    if alike.height > 2 and is_per_file.all():
        files = dict(zip(alike["key"][0], alike["file"][0], strict=True))
        first, second, *_ = files
        raise _two_spellings(name, first, files[first], second, files[second])


def _two_spellings(
    name: str, key: str | None, file: str, other_key: str | None, other_file: str
) -> DataError:
    return DataError(
        f"the key {name} is spelled {quoted(key)} in {file} but {quoted(other_key)} in {other_file}, "
        "so one key could fall on both sides of the split",
        "Export it in one form in every file.",
    )
