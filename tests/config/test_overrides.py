"""--set, and `set=` in Python."""

from datetime import date

import pytest

import scalebook as sb
from scalebook.config.overrides import by_key
from support import ledger, motor_job, policies


def test_a_value_is_toml_or_else_text():
    texts = ["0.5", '["a", "b"]', "2026-01-31", "robust", "'a' = kind", "1 # 2", "1,5", '"7"', ""]
    values = [0.5, ["a", "b"], date(2026, 1, 31), "robust", "'a' = kind", "1 # 2", "1,5", "7", ""]
    assert [by_key([f"key={text}"])["key"] for text in texts] == values


def test_it_gives_the_artifact_of_an_edited_config(cli):
    edited = sb.fit(motor_job(scaling={"ddof": 0}, features={"age": {"bands": [40]}}))
    overrides = {"scaling.ddof": 0, 'features."age".bands': [40]}
    assert sb.fit(sb.Config.load(motor_job()), set=overrides) == edited
    cli("fit", motor_job(), *(f"--set={key}={value}" for key, value in overrides.items()))
    assert (ledger()[-1]["artifact"], ledger()[-1]["set"]) == (edited.id, overrides)


def test_a_config_in_python_is_not_changed():
    config = sb.Config(split={"method": "random"}, columns={"numeric": "age"})
    assert sb.fit(config, policies(), set="columns.numeric=mileage").features == ("mileage",)
    assert config.columns.numeric == ("age",)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("model.penalti=1", "unknown key model.penalti; the nearest known key is penalty"),
        ("where=age > 1", "it belongs under [data]"),
        ("scaling.ddof=two", "scaling.ddof is 'two'"),
        ("name.first=a", "name is not a section"),
        ("a b=1", "not a key"),
        ("model.penalty", "takes KEY=VALUE"),
    ],
)
def test_a_bad_override_is_refused(cli, pair, message):
    assert message in " ".join(cli("run", motor_job(), "--set", pair, status=2).err.split())
