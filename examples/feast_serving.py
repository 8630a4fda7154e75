"""Fit on a Feast historical retrieval, then serve the artifact through an on-demand feature view.

Run `scalebook demo` first, for its synthetic portfolio. Everything is local: files and SQLite.
"""

from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.types import Float64, String

import scalebook as sb
from scalebook.feast import scaled_view

KEY = "policy_id"


def raw_store(folder, rows, numeric, categorical):
    """An ordinary Feast store of raw features. Gives it, and its feature view."""
    folder.mkdir(exist_ok=True)
    rows.write_parquet(folder / "rows.parquet")
    entity = Entity(name="policy", join_keys=[KEY], value_type=ValueType.STRING)
    fields = [Field(name=name, dtype=Float64) for name in numeric]
    fields += [Field(name=name, dtype=String) for name in categorical]
    source = FileSource(path=str(folder / "rows.parquet"), timestamp_field="event_timestamp")
    view = FeatureView(name="raw", entities=[entity], schema=fields, source=source)
    config = RepoConfig(
        project="motor",
        provider="local",
        registry=str(folder / "registry.db"),
        offline_store={"type": "file"},
        online_store={"type": "sqlite", "path": str(folder / "online.db")},
    )
    store = FeatureStore(config=config)
    store.apply([entity, view])
    store.materialize(datetime(2000, 1, 1, tzinfo=UTC), datetime.now(UTC))
    return store, view


def offline_and_online(store, artifact, entities):
    """The scaled features of these entities from each store, in the entities' order."""
    names = [f"z_{feature}" for feature in artifact.features]
    wanted = [f"scaled:{name}" for name in names]
    offline = pl.from_pandas(store.get_historical_features(entities.to_pandas(), wanted).to_df())
    online = store.get_online_features(wanted, entities[[KEY]].to_dicts()).to_dict()
    return entities[[KEY]].join(offline, KEY, maintain_order="left")[names], pl.DataFrame(online)[names]


def main():
    policies = pl.read_parquet("scalebook-demo/policies.parquet").head(2000)
    policies = policies.with_columns(event_timestamp=pl.col("start").cast(pl.Datetime("us", "UTC")))
    columns = {"numeric": ["age", "mileage"], "categorical": ["region"]}
    rows = policies[KEY, "event_timestamp", "age", "mileage", "region"].cast({"age": pl.Float64})
    store, raw = raw_store(Path("feast-demo").resolve(), rows, **columns)

    entities = rows[KEY, "event_timestamp"]
    history = store.get_historical_features(entities.to_pandas(), ["raw:age", "raw:mileage", "raw:region"])
    config = sb.Config(
        name="motor",
        split={"method": "key", "key": KEY},
        columns=columns,
        scaling={"missing": "mean"},
    )
    artifact = sb.fit(config, data=history.to_df())
    path = f"feast-demo/{artifact.id}.parquet"
    artifact.save(path)
    store.apply([scaled_view(path, [raw])])

    offline, online = offline_and_online(store, artifact, entities)
    print(online.head(3))
    if not offline.equals(online):
        raise SystemExit("offline and online values differ")
    print(f"Offline and online values are equal for {len(online):,} policies.")


if __name__ == "__main__":
    main()
