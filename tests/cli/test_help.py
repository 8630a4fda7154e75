"""Each command's help has an example, which the command accepts."""

import shlex

import pytest
from typer.main import get_command

import scalebook as sb
from scalebook.cli.app import app_for
from scalebook.cli.commands import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_is_shown_and_parses(cli, name):
    example = COMMANDS[name].example
    assert f"Example: scalebook {name} {example}" in " ".join(cli(name, "--help").out.split())
    command = get_command(app_for([name])).commands[name]
    parsed = command.make_context(name, shlex.split(example)).params
    assert any(parsed.values())


def test_the_list_of_commands_has_no_examples(cli):
    assert "Example" not in cli("--help").out


def test_the_version(cli):
    assert sb.__version__[0].isdigit()
    assert cli("--version").out == f"scalebook {sb.__version__}\n"
