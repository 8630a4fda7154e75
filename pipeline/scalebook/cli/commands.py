"""The commands. Each calls one verb, whose signature gives its arguments and flags, and prints the result."""

from typing import NamedTuple


class Command(NamedTuple):
    """The verb and the printer are given by name and imported on use, so that --help is quick."""

    panel: str  # the heading that --help lists it under
    summary: str
    verb: str  # module:function, under scalebook.jobs
    printer: str  # module:function, under scalebook.cli


COMMANDS = {
    "demo": Command(
        "Start",
        "Write a synthetic insurance portfolio and a config, then run it.",
        "fit:demo",
        "display:new_artifact",
    ),
    "init": Command("Start", "Print a commented config drafted from a file.", "init:init", "display:draft"),
    "explore": Command(
        "Start",
        "Draw each column, and the target by it, from the training rows.",
        "explore:explore",
        "score_display:exploration",
    ),
    "run": Command(
        "Learn", "The main job: split, fit, transform and report.", "fit:run", "display:new_artifact"
    ),
    "fit": Command(
        "Learn",
        "Learn an artifact, and publish it to the store.",
        "fit:fit_into_store",
        "display:new_artifact",
    ),
    "attach": Command(
        "Learn", "Add coefficients that were fitted elsewhere.", "attach:attach", "display:new_artifact"
    ),
    "combine": Command("Learn", "Multiply models into a tariff.", "combine:combine", "display:new_artifact"),
    "import": Command(
        "Learn",
        "Make an artifact from a table of constants.",
        "importing:import_constants",
        "display:new_artifact",
    ),
    "transform": Command(
        "Apply", "Scale data with stored constants.", "apply:transform", "apply_display:applied"
    ),
    "predict": Command(
        "Apply", "Add a prediction, in original units, to raw data.", "apply:predict", "apply_display:applied"
    ),
    "explain": Command(
        "Apply",
        "Write each prediction in parts, one for each column.",
        "apply:explain",
        "apply_display:applied",
    ),
    "drift": Command(
        "Apply",
        "Compare a batch with the training rows. Exits 5 if drift is severe.",
        "apply:drift",
        "apply_display:drift",
    ),
    "export": Command(
        "Apply",
        "Scale or predict elsewhere: print SQL, or write an ONNX model.",
        "inspecting:export",
        "display:export",
    ),
    "evaluate": Command(
        "Inspect",
        "Score a model on rows whose outcomes are known.",
        "apply:evaluate",
        "score_display:evaluation",
    ),
    "show": Command(
        "Inspect", "Show the constants, coefficients and lineage.", "inspecting:show", "display:show"
    ),
    "report": Command(
        "Inspect", "Write a report, in the format of its extension.", "inspecting:report", "display:report"
    ),
    "status": Command(
        "Operate",
        "Show the aliases, the outputs and their holds. Exits 5 while a hold is open.",
        "audit:Store.status",
        "operate_display:status",
    ),
    "dismiss": Command(
        "Operate",
        "Close a hold whose rows will never come.",
        "audit:Store.dismiss",
        "operate_display:dismissed",
    ),
    "promote": Command(
        "Operate", "Point name@ALIAS at an artifact.", "audit:Store.promote", "operate_display:promoted"
    ),
    "rollback": Command(
        "Operate",
        "Point an alias back at the artifact before.",
        "audit:Store.rollback",
        "operate_display:rolled_back",
    ),
    "log": Command(
        "Audit", "List what has been done with the store.", "audit:Store.log", "audit_display:log"
    ),
    "trace": Command(
        "Audit",
        "Find the job, constants and training data behind a file.",
        "audit:Store.trace",
        "audit_display:trace",
    ),
    "diff": Command(
        "Audit",
        "Show which constants, coefficients and settings moved.",
        "audit:Store.diff",
        "audit_display:difference",
    ),
    "verify": Command(
        "Audit",
        "Check the ledger and every artifact, and print the head hash.",
        "audit:Store.verify",
        "audit_display:verified",
    ),
}
