"""The ledger answers an auditor, and shows any change."""

import getpass
import hashlib
import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest

import scalebook as sb
from scalebook.artifact.artifact import Artifact
from scalebook.files import digest
from scalebook.running.job import Job
from scalebook.running.new_artifact import publish_artifact
from scalebook.store.archive import Archive
from scalebook.store.events import Made
from support import ledger, motor_job, policies, write


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def entry_path(number):
    return Path(f"store/ledger/{number:012d}.json")


@pytest.fixture
def history(cli, monkeypatch):
    """Five entries: fit, promote, refit, predict by the alias, and a refusal. Gives the two ids."""
    monkeypatch.setenv("SCALEBOOK_STORE", "store")
    old = cli("fit", motor_job(), "--json").json["id"]
    cli("promote", "motor@latest", "production", "--note", "approved")
    new = cli("fit", motor_job(write("more.parquet", policies(900, 1))), "--json").json["id"]
    cli(
        "predict",
        "motor@production",
        write("day.csv", policies(50, 30)),
        "-o",
        "priced.csv",
        "--run-id",
        "n-17",
    )
    cli(
        "transform",
        "motor@production",
        write("bad.csv", "age,mileage,region\n1,Jane's,north\n"),
        "-o",
        "z.csv",
        status=3,
    )
    return old, new


def test_what_an_entry_records(history):
    fitted, _, _, predicted, refused = ledger()
    assert fitted["inputs"][0]["sha256"] == sha256("policies.parquet")
    assert abs(datetime.fromisoformat(predicted["time"]) - datetime.now(UTC)) < timedelta(minutes=5)
    assert (predicted["user"], predicted["artifact"], predicted["run_id"]) == (
        getpass.getuser(),
        history[0],
        "n-17",
    )
    assert [predicted[side][0]["sha256"] for side in ("inputs", "outputs")] == [
        sha256("day.csv"),
        sha256("priced.csv"),
    ]
    assert (predicted["rows"]["output"], predicted["outcome"], predicted["drift"]["severe"]) == (
        50,
        "done",
        False,
    )
    assert (refused["outcome"], refused["status"], refused["outputs"]) == ("refused", 3, [])
    assert "column mileage" in refused["error"]
    assert "Jane" not in refused["error"]


def test_the_chain_can_be_checked_without_scalebook(cli, history):
    previous = None
    for entry in ledger():
        claimed = entry.pop("hash")
        assert entry["previous"] == previous
        previous = hashlib.sha256(
            json.dumps(entry, sort_keys=True, separators=(",", ":")).encode()
        ).hexdigest()
        assert claimed == previous
    assert cli("verify", "--json").json["head"] == previous


def test_a_refit_moves_no_alias_and_an_older_artifact_can_be_promoted(cli, history):
    old, new = history
    assert (sb.load("motor@production").id, sb.load("motor@latest").id) == (old, new)
    cli("promote", new[:10], "production")
    assert sb.load("motor@production").id == new
    assert cli("promote", old, "production", "--json").json["previous"] == new
    assert (sb.load("motor@production").id, sb.load("motor@latest").id) == (old, new)
    cli("promote", old, "latest", status=2)


def test_log_filters(cli, history):
    def numbers(*options):
        return [entry["number"] for entry in cli("log", "--json", *options).json["entries"]]

    first, last = (entry["time"][:10] for entry in (ledger()[0], ledger()[-1]))
    assert numbers("--name", "motor", "--since", first, "--until", last) == [1, 2, 3, 4, 5]
    assert numbers("--artifact", history[1][:8]) == numbers("--artifact", "motor@latest") == [3]
    assert (
        numbers("--name", "other")
        == numbers("--until", "2001-01-01")
        == numbers("--since", "2999-01-01")
        == []
    )
    assert numbers("--limit", 2) == [4, 5]
    assert "REFUSED: in bad.csv" in cli("log").out
    cli("log", "--since", "yesterday", status=2)


def test_trace_follows_a_renamed_csv(cli, history):
    traced = cli("trace", shutil.move("priced.csv", "final_v2.txt"), "--json").json
    assert (traced["artifact"], traced["job"]["run_id"], traced["split"]["key"]) == (
        history[0],
        "n-17",
        ["id"],
    )
    assert traced["sources"][0]["sha256"] == sha256("policies.parquet")
    assert "note approved" in cli("trace", "final_v2.txt").out
    write("final_v2.txt", Path("final_v2.txt").read_text().replace("north", "south", 1))
    cli("trace", "final_v2.txt", status=4)


def test_a_footer_names_the_artifact_and_proves_nothing(cli, history):
    cli("transform", "motor@latest", "day.csv", "-o", "z.parquet")
    footer = pl.read_parquet_metadata("z.parquet")["scalebook.output"]
    assert (
        json.loads(footer)["artifact"] == cli("trace", "z.parquet", "--json").json["artifact"] == history[1]
    )
    pl.read_parquet("z.parquet").head(9).write_parquet("z.parquet", metadata={"scalebook.output": footer})
    assert f"its footer names artifact {history[1][:12]}" in cli("trace", "z.parquet", status=4).err


def test_diff(cli, history):
    a, b = (sb.load(artifact_id).constants.row(0, named=True) for artifact_id in history)
    difference = cli("diff", *history, "--json").json
    age = difference["features"][1]
    assert age["center_shift"] == pytest.approx((b["center"] - a["center"]) / a["scale"])
    assert age["original_change"] == pytest.approx(b["original_coefficient"] - a["original_coefficient"])
    assert "rows.train" in [change["setting"] for change in difference["settings"]]
    assert "are the same" in cli("diff", history[0], "motor@production").out
    cli("fit", motor_job(columns={"numeric": ["age"]}, model=None))
    assert "mileage (removed)" in cli("diff", history[0], "motor@latest").out


def rehashed(number, **changes):
    entry = json.loads(entry_path(number).read_text()) | changes
    del entry["hash"]
    write(entry_path(number), json.dumps(entry | {"hash": digest.of_value(entry)}))


def swap():
    second, third = entry_path(2).read_bytes(), entry_path(3).read_bytes()
    write(entry_path(2), third)
    write(entry_path(3), second)


@pytest.mark.parametrize(
    ("tamper", "place"),
    [
        (
            lambda: write(entry_path(2), entry_path(2).read_text().replace("approved", "rejected")),
            "entry 2 has been edited",
        ),
        (lambda: write(entry_path(5), "[]"), "entry 5 has been edited"),
        (lambda: write(entry_path(1), b"\xff"), "entry 1 has been edited"),
        (lambda: rehashed(2, user="other"), "entry 2 or 3 has been rewritten"),
        (lambda: entry_path(1).unlink(), "entry 1 is missing"),
        (lambda: entry_path(3).unlink(), "entry 3 is missing"),
        (swap, "entry 2 is out of order"),
    ],
)
@pytest.mark.usefixtures("history")
def test_a_changed_ledger_is_named(cli, tamper, place):
    tamper()
    assert place in cli("verify", status=4).err


def test_a_forged_alias_is_not_followed(cli, history):
    rehashed(3, aliases={"motor@production": history[1]})
    cli("show", "motor@production", status=4)


def test_a_changed_artifact_is_named(cli, history):
    old, new = (Path(f"store/artifacts/{artifact_id}.parquet") for artifact_id in history)
    footer, table = {"scalebook": sb.load(old).footer}, sb.load(old).constants
    for tamper in (
        lambda: table.with_columns(pl.col("center") + 1).write_parquet(old, metadata=footer),
        lambda: table.write_parquet(old, metadata=footer),
        lambda: shutil.copy(new, old),
        old.unlink,
    ):
        tamper()
        assert str(old) in cli("verify", status=4).err


@pytest.mark.usefixtures("history")
def test_a_kept_head_detects_a_cut_tail_and_a_rewrite(cli):
    head = cli("verify", "--json").json["head"]
    cli("promote", "motor@latest", "staging")
    assert cli("verify", "--head", head, "--json").json["head_found_at"] == 5
    entry_path(6).unlink()
    for tamper in (lambda: rehashed(5, outcome="done"), entry_path(5).unlink):
        tamper()
        cli("verify")
        assert "was cut or rewritten" in cli("verify", "--head", head, status=4).err


def test_recompute_checks_the_sources(cli, history):
    cli("attach", history[0], write("c.csv", "term,estimate\nconst,1\n"), "--absent-as-zero", "--accept")
    results = sorted(check["result"] for check in cli("verify", "--recompute", "--json").json["recomputed"])
    assert results == [
        "the same constants; attached coefficients cannot be derived here",
        *["the same to the bit"] * 2,
    ]
    write("more.parquet", policies(899, 1))
    assert "the source more.parquet of artifact" in cli("verify", "--recompute", status=4).err
    cli("verify", history[0], "--recompute")
    Path("policies.parquet").unlink()
    assert "is retired" in cli("verify", history[0], "--recompute", status=2).err


def test_recompute_catches_constants_that_the_rows_do_not_give(cli):
    honest = sb.fit(motor_job(model=None))
    forged = Artifact.sealed(honest.constants.with_columns(pl.col("scale") * (1 + 1e-8)), honest.manifest)
    publish_artifact(Job("fit", Archive("store")), forged, None, Made(config_folders=[str(Path.cwd())]))
    cli("verify", "--store", "store")
    assert "other values for age, mileage" in cli("verify", "--recompute", "--store", "store", status=4).err


def test_recompute_ignores_files_that_joined_the_folder_later(cli):
    write("days/day=1/part.parquet", policies())
    cli("fit", motor_job("days"))
    write("days/day=0/part.parquet", policies(9, 5))
    assert "the same to the bit" in cli("verify", "--recompute", "--store", "store").out


def test_a_project_that_has_moved_can_be_recomputed(cli):
    cli("demo", "one")
    Path("one").rename("two")
    assert "the same to the bit" in cli("verify", "--recompute", "--store", "two/store").out


def test_a_stored_artifact_is_traced(cli):
    made = cli("fit", motor_job(), "--json").json["id"]
    assert (
        cli("trace", f"store/artifacts/{made}.parquet", "--store", "store", "--json").json["artifact"] == made
    )


def test_a_reports_metrics_come_from_the_ledger(cli):
    cli("run", motor_job())
    original = Path("out/report.html").read_bytes()
    Path("out/run.json").write_text(Path("out/run.json").read_text().replace('"rmse": ', '"rmse": 5'))
    for artifact in ("motor@latest", "out/artifact.parquet"):
        cli("report", artifact, "-o", "r.html", "--store", "store")
        assert sorted(Path("r.html").read_bytes().splitlines()) == sorted(original.splitlines())


def test_a_damaged_artifact_can_be_rolled_back_from(cli, history):
    old, new = history
    Path(f"store/artifacts/{old}.parquet").write_bytes(b"PAR1")
    assert "cannot be compared" in cli("promote", new, "production").err
    assert sb.load("motor@production").id == new
    assert "delete it" in cli("fit", motor_job(), status=4).err


def test_a_mistyped_store_is_not_made(cli, history):
    cli("promote", "motor@latest", "production", "--store", "stoer", status=2)
    assert not Path("stoer").exists()


def test_an_output_that_was_cut_short_is_unknown(cli, history):
    cli("predict", "motor@latest", "policies.parquet", "-o", "cut.parquet")
    write("cut.parquet", Path("cut.parquet").read_bytes()[:500])
    cli("trace", "cut.parquet", status=4)


def test_a_wrong_clock_hides_no_entry_from_the_log(cli, history, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "scalebook.store.ledger.datetime", Mock(now=lambda zone: datetime(2020, 1, 1, tzinfo=zone))
        )
        cli("promote", "motor@latest", "production")
    assert len(cli("log", "--since", "2021-01-01", "--json").json["entries"]) == 5


@pytest.mark.parametrize(("scale", "is_rounding"), [(3.0000000000000004, True), (3.000001, False)])
def test_diff_does_not_list_a_last_bit_as_a_move(cli, scale, is_rounding):
    for name, value in (("a", 3.0), ("b", scale)):
        constants = write(f"{name}.csv", f"feature,center,scale\nx,1,{value!r}\n")
        cli("import", constants, "-o", f"{name}.parquet")
    printed = cli("diff", "a.parquet", "b.parquet").out
    assert ("the same, apart from rounding" in printed) == is_rounding
    assert ("scale B" in printed) != is_rounding


def test_trace_says_why_it_does_not_know_a_file(cli):
    sb.fit(motor_job(), store="store")
    sb.predict("motor@latest", write("batch.csv", policies(100, 1)), "priced.csv", store="store")
    write("priced.csv", pl.read_csv("priced.csv").head(50))
    for file, reason in {
        "priced.csv": "Entry 2 wrote other contents there",
        "policies.parquet": "an input of entry 1 (fit)",
        "batch.csv": "an input of entry 2 (predict)",
    }.items():
        assert reason in cli("trace", file, "--store", "store", status=4).err
