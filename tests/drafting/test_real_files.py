"""Public data sets. Each draft runs untouched."""

import polars as pl
import pytest
from drafts import drafted, family_in, roles_in

import scalebook as sb
from support import case, require_everything, write

PREMIUMS = "Windscreen DamAll Fire Acc1 Acc2 Legal TPLM TPLV Serv Theft Tot".split()  # noqa: SIM905
PREMIUMS = {f"Prem{name}" for name in PREMIUMS}
OUTCOMES = {"claim", "nclaims", "amount", "average"}
# The file, the target, the family, the columns that are no features, and those of them that have other roles.
PORTFOLIOS = [
    ("beMTPL97", "nclaims", "poisson", OUTCOMES, {"id": "key", "expo": "exposure"}),
    ("beMTPL97", "amount", "tweedie", OUTCOMES, {"id": "key", "expo": "exposure"}),
    ("beMTPL97", "average", "gamma", OUTCOMES, {"id": "key", "nclaims": "weight"}),
    ("beMTPL97", "claim", "binomial", OUTCOMES, {"id": "key"}),
    ("freMTPL2freq", "ClaimNb", "poisson", set(), {"IDpol": "key", "Exposure": "exposure"}),
    ("swmotorcycle", "ClaimNb", "poisson", {"ClaimAmount"}, {"Exposure": "exposure"}),
    ("swmotorcycle", "ClaimAmount", "tweedie", {"ClaimNb"}, {"Exposure": "exposure"}),
    ("fremotor1prem0304a", "PremTot", "gamma", PREMIUMS, {"IDpol": "key"}),
    ("fremotor1prem0304a", "PremTPLM", "gamma", PREMIUMS, {"IDpol": "key"}),
]
TARGETS = {
    "files/Advertising.csv": ["Sales"],
    "files/Auto.csv": ["mpg", "horsepower", "origin"],
    "files/Telco-Customer-Churn.csv": ["Churn", "tenure", "MonthlyCharges", "TotalCharges"],
    "files/penguins_raw.csv": ["Body Mass (g)", "Sex", "Species"],
    "files/winequality-red.csv": ["quality", "alcohol"],
    "batches/cityweather.parquet": ["avg_temp"],
    "batches/claims.parquet": ["ClaimAmount"],
    "batches/economics.parquet": ["unemploy", "psavert"],
    "batches/elecdemand.parquet": ["Demand"],
    "batches/flights.parquet": ["arr_delay", "air_time"],
    "batches/smarket.parquet": ["Today", "Volume"],
    "batches/txhousing.parquet": ["sales", "volume", "median"],
    "batches/weather.parquet": ["temp", "precip"],
    "glmnet/concrete/data.csv": ["compressive_strength"],
    "glmnet/insurance_poisson/data.csv": ["Claims"],
    "glmnet/longley/data.csv": ["Employed"],
    "glmnet/mtcars/data.csv": ["mpg", "am"],
    "glmnet/penguins_categorical/data.csv": ["body_mass_g", "sex"],
}


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize(("name", "target", "family", "left_out", "others"), PORTFOLIOS)
def test_portfolios_get_their_roles_from_the_values(name, target, family, left_out, others, has_names):
    require_everything()
    path = case(f"insurance/{name}.parquet")
    rows = pl.read_parquet(path)
    names = {name: name if has_names else f"v{place}" for place, name in enumerate(rows.columns)}
    data = path if has_names else rows.rename(names).sample(fraction=1, shuffle=True, seed=0)
    settings, _ = drafted(data, names[target], "d.parquet")
    drafted_roles = roles_in(settings)
    roles = {name: drafted_roles.get(names[name]) for name in rows.columns}
    features = {name for name, role in roles.items() if role in ("numeric", "categorical")}
    assert features == set(rows.columns) - {target, *left_out, *others}
    assert {name: roles[name] for name in others} == others
    assert roles.get("postcode", "categorical") == "categorical"
    assert family_in(settings) == family


@pytest.mark.parametrize(
    ("name", "target"), [(name, target) for name, targets in TARGETS.items() for target in (None, *targets)]
)
def test_every_other_table_runs(name, target):
    require_everything()
    settings, _ = drafted(case(name), target)
    assert ("model" in settings) == (target not in (None, "Species"))


@pytest.mark.parametrize(
    "name", ["Norris", "Pontius", "Filip", "Longley", *(f"Wampler{n}" for n in range(1, 6))]
)
def test_an_experiment_keeps_its_inputs_however_exact_it_is(name):
    require_everything()
    header, *lines = case(f"nist/linear/{name}.dat").read_text().splitlines()[59:]
    names = header.removeprefix("Data:").split()
    settings, _ = drafted(write("d.txt", "\n".join([" ".join(names), *lines])), "y")
    assert settings["columns"]["numeric"] == names[1:]


def test_the_draft_for_fremtpl2_is_as_good_as_a_config_by_hand():
    require_everything()
    path = case("insurance/freMTPL2freq.parquet")
    by_hand = sb.Config(
        data={"source": path},
        split={"method": "key", "key": "IDpol"},
        columns={
            "numeric": ["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"],
            "categorical": ["Area", "VehBrand", "VehGas", "Region"],
            "target": "ClaimNb",
            "exposure": "Exposure",
        },
        model={"family": "poisson", "penalty": "auto", "shape": "smooth"},
    )
    sb.init(path, target="ClaimNb", output="draft.toml")
    ours, theirs = (sb.run(config)["metrics"]["validation"]["deviance"] for config in ("draft.toml", by_hand))
    assert ours == pytest.approx(theirs, abs=0.0005)
