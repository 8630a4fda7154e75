"""The commands. Each calls one verb, whose signature gives its arguments and flags, and prints the result."""

from typing import NamedTuple


class Command(NamedTuple):
    """The verb and the printer are given by name and imported on use, so that --help is quick."""

    panel: str  # the heading that --help lists it under
    summary: str
    verb: str  # module:function, under scalebook.jobs
    printer: str  # module:function, under scalebook.cli
    example: str  # the arguments of a typical call, which its --help shows


COMMANDS = {
    "demo": Command(
        "Start",
        "Write a synthetic insurance portfolio and a config, then run it.",
        "fit:demo",
        "display:new_artifact",
        "my-demo",
    ),
    "init": Command(
        "Start",
        "Print a commented config drafted from a file.",
        "init:init",
        "display:draft",
        "policies.csv --target cost -o motor.toml",
    ),
    "explore": Command(
        "Start",
        "Draw each column, and the target by it, from the training rows.",
        "explore:explore",
        "score_display:exploration",
        "motor.toml -o explore.html",
    ),
    "run": Command(
        "Learn",
        "The main job: split, fit, transform and report.",
        "fit:run",
        "display:new_artifact",
        "motor.toml --set model.penalty=0.1",
    ),
    "fit": Command(
        "Learn",
        "Learn an artifact, and publish it to the store.",
        "fit:fit_into_store",
        "display:new_artifact",
        "motor.toml -o motor.parquet",
    ),
    "attach": Command(
        "Learn",
        "Add coefficients that were fitted elsewhere.",
        "attach:attach",
        "display:new_artifact",
        "scaler.parquet estimates.csv -o model.parquet",
    ),
    "combine": Command(
        "Learn",
        "Multiply models into a tariff.",
        "combine:combine",
        "display:new_artifact",
        "tariff.toml -o tariff.parquet",
    ),
    "import": Command(
        "Learn",
        "Make an artifact from a table of constants.",
        "importing:import_constants",
        "display:new_artifact",
        "constants.csv -o legacy.parquet",
    ),
    "transform": Command(
        "Apply",
        "Scale data with stored constants.",
        "apply:transform",
        "apply_display:applied",
        "motor.parquet new.csv -o scaled.parquet",
    ),
    "predict": Command(
        "Apply",
        "Add a prediction, in original units, to raw data.",
        "apply:predict",
        "apply_display:applied",
        "motor.parquet new.csv -o priced.csv",
    ),
    "explain": Command(
        "Apply",
        "Write each prediction in parts, one for each column.",
        "apply:explain",
        "apply_display:applied",
        "motor.parquet new.csv -o parts.csv --keep id",
    ),
    "drift": Command(
        "Apply",
        "Compare a batch with the training rows. Exits 5 if drift is severe.",
        "apply:drift",
        "apply_display:drift",
        "motor.parquet new.csv --threshold psi=0.5",
    ),
    "export": Command(
        "Apply",
        "Scale or predict elsewhere: print SQL, or write an ONNX model.",
        "inspecting:export",
        "display:export",
        "motor.parquet --dialect duckdb --table policies",
    ),
    "evaluate": Command(
        "Inspect",
        "Score a model on rows whose outcomes are known.",
        "apply:evaluate",
        "score_display:evaluation",
        "motor.parquet claims.csv",
    ),
    "show": Command(
        "Inspect",
        "Show the constants, coefficients and lineage.",
        "inspecting:show",
        "display:show",
        "motor@latest --store store",
    ),
    "report": Command(
        "Inspect",
        "Write a report, in the format of its extension.",
        "inspecting:report",
        "display:report",
        "motor.parquet -o report.html",
    ),
    "status": Command(
        "Operate",
        "Show the aliases, the outputs and their holds. Exits 5 while a hold is open.",
        "audit:Store.status",
        "operate_display:status",
        "--store store -o status.html",
    ),
    "dismiss": Command(
        "Operate",
        "Close a hold whose rows will never come.",
        "audit:Store.dismiss",
        "operate_display:dismissed",
        "priced day=2027-01-02 --note closed --store store",
    ),
    "promote": Command(
        "Operate",
        "Point name@ALIAS at an artifact.",
        "audit:Store.promote",
        "operate_display:promoted",
        "motor@latest production --store store",
    ),
    "rollback": Command(
        "Operate",
        "Point an alias back at the artifact before.",
        "audit:Store.rollback",
        "operate_display:rolled_back",
        "motor@production --store store",
    ),
    "log": Command(
        "Audit",
        "List what has been done with the store.",
        "audit:Store.log",
        "audit_display:log",
        "--name motor --since 2027-01-01 --store store",
    ),
    "trace": Command(
        "Audit",
        "Find the job, constants and training data behind a file.",
        "audit:Store.trace",
        "audit_display:trace",
        "priced.csv --store store",
    ),
    "diff": Command(
        "Audit",
        "Show which constants, coefficients and settings moved.",
        "audit:Store.diff",
        "audit_display:difference",
        "motor@production motor@latest --store store",
    ),
    "verify": Command(
        "Audit",
        "Check the ledger and every artifact, and print the head hash.",
        "audit:Store.verify",
        "audit_display:verified",
        "--outputs --store store",
    ),
}
