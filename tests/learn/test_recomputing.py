"""A refit rounds differently from the release that made an artifact, and must still confirm it."""

from dataclasses import replace

import pytest

import scalebook as sb
from scalebook.learn import result
from support import motor_job


@pytest.mark.parametrize("coefficient", [0, 1])
@pytest.mark.parametrize(("error", "status"), [(1e-15, 0), (1e-8, 4)])
def test_a_model_without_slopes_is_confirmed_to_rounding(cli, monkeypatch, coefficient, error, status):
    sb.fit(motor_job(scaling={"response": "standardized"}, model={"penalty": 9, "l1_ratio": 1})).save(
        "a.parquet"
    )
    model_facts = result.model_facts

    def rounded_otherwise(design, scaled, fit, blocks):
        theta = fit.solution.theta.copy()
        theta[coefficient] += error
        return model_facts(design, scaled, replace(fit, solution=replace(fit.solution, theta=theta)), blocks)

    monkeypatch.setattr(result, "model_facts", rounded_otherwise)
    ran = cli("verify", "a.parquet", "--recompute", "--json", status=status)
    assert ("other values for the coefficients" if status else "the same to rounding") in ran.out
