"""What the sections of a config share: their value types, and the wording of their errors."""

import os
import re
from collections.abc import Collection, Iterable
from datetime import date, datetime
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from scalebook.errors import ConfigError
from scalebook.files.locations import is_table_address, locate
from scalebook.phrases import listed, nearest
from scalebook.tables.addresses import refuse_credentials


def _path_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def plain(value: Any) -> Any:
    """NumPy's and pandas's numbers and lists, as Python's own."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def one_or_many(value: object) -> object:
    return tuple(map(_path_text, value if isinstance(value, list | tuple) else [value]))


def _address(text: str) -> str:
    """The config goes into the artifact, so an address with a password in it stops here."""
    try:
        if is_table_address(text):
            refuse_credentials(text)
        else:
            locate(text)
    except ConfigError as error:
        raise ValueError(f"{error.problem}. {error.remedy}") from None
    return text


def _moment(value: object) -> object:
    if isinstance(value, str):
        return date.fromisoformat(value) if len(value) <= 10 else datetime.fromisoformat(value)
    return value


def _level(value: object) -> object:
    """A level may be written as a TOML number or boolean, such as 1 or true."""
    return str(value).lower() if isinstance(value, int | float) else value


Number = Annotated[float, Field(allow_inf_nan=False)]
Penalty = Annotated[Number, Field(ge=0)]
Threshold = Annotated[Number, Field(gt=0)]
Texts = Annotated[tuple[str, ...], BeforeValidator(one_or_many)]
Moment = Annotated[datetime | date | Number, BeforeValidator(_moment)]
Address = Annotated[str, BeforeValidator(_path_text), AfterValidator(_address)]
Level = Annotated[str, BeforeValidator(_level)]
Addresses = Annotated[tuple[Address, ...], BeforeValidator(one_or_many)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


SectionType = TypeVar("SectionType", bound=Section)


def built(kind: type[SectionType], settings: dict[str, Any], subject: str) -> SectionType:
    """A validated section. `subject` is what an error calls the settings."""
    try:
        return kind(**settings)
    except ValidationError as error:
        raise explained(error, kind, subject) from None


def sections_of(root: type[Section]) -> dict[str, type[Section]]:
    """The sections by name, including an optional one and a table of sections such as [features]."""
    return {
        name: kind
        for name, field in root.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if isinstance(kind, type) and issubclass(kind, Section)
    }


_COLUMN_KEYS = ("key", "column", "stratify", "by", "unpenalised", "partition_by")  # outside [columns]
# What scikit-learn, glmnet and glum call some keys. Spelling alone would suggest others.
_OTHER_NAMES = {
    "model.alpha": "the penalty's strength is model.penalty, and glmnet's alpha is model.l1_ratio",
    "model.lambda": "the penalty's strength is model.penalty",
    "model.alphas": "the strengths to try are model.grid",
    "model.cv": "the number of folds is model.folds",
    "model.nfolds": "the number of folds is model.folds",
    "split.test_size": "the share that is held out is split.validation",
    "split.random_state": "the seed is split.seed",
}


def _unknown_key(place: list[str], root: type[Section]) -> str:
    *section, key = place
    siblings = sections_of(root)[section[0]].model_fields if section else root.model_fields
    homes = [name for name, kind in sections_of(root).items() if key in kind.model_fields]
    full_key = ".".join(place)
    if homes:
        hint = f"it belongs under [{homes[0].replace('features', 'features.COLUMN')}]"
    elif key in root.model_fields:
        hint = "it belongs at the top, before any [section]"
    elif full_key in _OTHER_NAMES:
        hint = _OTHER_NAMES[full_key]
    elif similar := nearest(key, siblings):
        hint = f"the nearest known key is {similar}"
    else:
        hint = f"the keys there are {', '.join(siblings)}"
    return f"unknown key {full_key}; {hint}"


def unlisted(key: str, names: Iterable[str], known: Collection[str], role: str) -> str:
    """The complaint that a key names columns which have no role. A slip may be on either side."""
    strays = sorted(names)
    problem = f"{key} names {listed(strays)}, not listed {role}"
    by_lower_case = {name.lower(): name for name in known}
    if closest := nearest(strays[0].lower(), by_lower_case):
        similar = by_lower_case[closest]
        return f"{problem}; {similar} is listed, so either {similar} or {strays[0]} is mistyped"
    return problem


def _key_of(location: tuple[int | str, ...], root: type[Section]) -> list[str]:
    """The key that an error is about, without the list indices and union members that Pydantic adds."""
    place = [str(step) for step in location]
    if place[:1] == ["features"]:
        return place[:3]
    if place[:2] == ["tariff", "overrides"]:
        return place[:4]
    if place and place[0] in sections_of(root):
        return place[:2]
    return place[:1]


def explained(error: ValidationError, root: type[Section], subject: str) -> ConfigError:
    """One complaint for each key. Unknown keys come first, since a misspelling can cause the other errors."""
    complaints: dict[str, list[str]] = {}
    for detail in sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden"):
        place = _key_of(detail["loc"], root)
        key = ".".join(place)
        if detail["type"] == "extra_forbidden":
            complaints[key] = [_unknown_key(place, root)]
        elif detail["type"] == "missing" and place[0] == "split":
            complaints[key] = ["split.method is required (key, random, time, column or none)"]
        elif detail["type"] == "missing":
            complaints[key] = [f"{key} is required"]
        elif detail["type"] == "value_error":
            message = detail["msg"].removeprefix("Value error, ")
            complaints[key] = [f"{key}: {message}" if key else message]
        else:  # A union gives one complaint for each alternative, and a list one for each item.
            wanted = re.sub(r"^Input should be |^\w+ should ", "", detail["msg"])
            wanted = "a column's name, in quotes" if _is_column(place, detail["type"]) else wanted
            verb, link = ("has", "which") if isinstance(detail["loc"][-1], int) else ("is", "but")
            if key not in complaints:
                complaints[key] = [f"{key} {verb} {detail['input']!r}, {link} should be {wanted}"]
            elif not any(part.endswith(wanted) for part in complaints[key]):
                complaints[key].append(f"or {wanted}")
    problems = [" ".join(parts) for parts in complaints.values()]
    separator = " " if len(problems) == 1 else "\n  "
    return ConfigError(
        f"{subject} is not valid:{separator}{separator.join(problems[:8])}", "Correct it and try again."
    )


def _is_column(place: list[str], error_type: str) -> bool:
    """Is it a column that is given by its position, or by anything but its name?"""
    names_columns = place[:1] == ["columns"] and place[-1] not in ("units", "reference", "positive")
    return error_type == "string_type" and (names_columns or place[-1] in _COLUMN_KEYS)
