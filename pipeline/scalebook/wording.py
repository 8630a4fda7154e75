"""Messages in the words of the interface that shows them.

A message is written once, for the command line: it cites flags such as --accept, and commands such as
`scalebook log`. For a Python program, each is rewritten as the keyword or the function that it stands for.
"""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import get_args

from scalebook.options import flag_of

_FLAG = r"(?<![\w/.=-])(?P<flag>--[a-z]+(?:-[a-z]+)*|-o)(?![\w/=-]|\.\w)"
_WORD = r"""(?!-)(?:[^\s"`(),;.]|\.(?=\w)|"[^"]*")++"""
# In a sentence, the word after a flag is its value if it is a placeholder, or if it is no plain word,
# or if the clause ends there or the flag comes again.
_IS_VALUE = rf"(?=[A-Z]{{2}}|\w+[.=:/]\S|{_WORD}(?:[`),;.]|$| (?P=flag) ))"
_OPTION = rf"{_FLAG}(?: {_IS_VALUE}(?P<value>{_WORD}))?(?P<repeats>(?: (?P=flag) {_WORD})*)"
_OPTION_OF_COMMAND = rf"{_FLAG}(?: (?P<value>{_WORD}))?(?P<repeats>(?: (?P=flag) {_WORD})*)"
_COMMAND = r"`scalebook (?P<inline>[^`]+)`|(?<=: )scalebook (?P<final>.+?)(?=\.?$)"
_QUOTED = r"""(?<!\w)(?:'(?:\\.|[^'\\\n])*'|"[^"\n]*")"""  # Users' cells and names stay as they are.

# A command's threads make messages too, and they would not inherit a context variable.
_running_commands: list[None] = []


@contextmanager
def on_the_command_line() -> Iterator[None]:
    """Within this block, messages stay as they are written."""
    _running_commands.append(None)
    try:
        yield
    finally:
        _running_commands.pop()


def worded(message: str) -> str:
    if _running_commands:
        return message
    return re.sub(f"{_QUOTED}|{_COMMAND}|{_OPTION}", _in_python, message, flags=re.MULTILINE)


def _in_python(cited: re.Match[str]) -> str:
    if command := cited["inline"] or cited["final"]:
        return _as_call(command) or cited[0]
    return _as_keyword(cited) if cited["flag"] and cited["flag"] in keywords() else cited[0]


def _as_keyword(option: re.Match[str]) -> str:
    keyword, setting = keywords()[option["flag"]]
    if setting is not None:  # A switch takes no value, so any word that follows is the message's own.
        return f"{keyword}={setting}{option[0].removeprefix(option['flag'])}"
    if option["value"] is None:
        return f"`{keyword}`"
    values = [option["value"], *option["repeats"].split(f" {option['flag']} ")[1:]]
    literals = ", ".join(map(_literal, values))
    return f"{keyword}={literals}" if len(values) == 1 else f"{keyword}=[{literals}]"


def _as_call(command: str) -> str | None:
    name, _, rest = command.partition(" ")
    if name not in _functions():
        return None
    argument = re.sub(_OPTION_OF_COMMAND, "", rest).strip()
    options = [option for option in re.finditer(_OPTION_OF_COMMAND, rest) if option["flag"] in keywords()]
    arguments = [_literal(argument)] if argument else []
    arguments += [re.sub(r"`(\w+)`", r"\1=...", _as_keyword(option)) for option in options]
    return f"{_functions()[name][0]}({', '.join(arguments)})"


def _literal(word: str) -> str:
    is_placeholder = re.fullmatch("[A-Z=]+", word)
    return word if is_placeholder else repr(word)


@cache
def _functions() -> dict[str, tuple[str, inspect.Signature]]:
    """The public verbs by name: how a program calls each, and its signature.

    They are imported only now, since they are built on this module.
    """
    package = import_module("scalebook")
    owners = {"sb": package, "Store": package.Store}
    return {
        name: (f"{owner_name}.{name}", function.__signature__)
        for owner_name, owner in owners.items()
        for name, function in inspect.getmembers(owner, inspect.isfunction)
        if hasattr(function, "__signature__")  # which options.verb gives it
    }


@cache
def keywords() -> dict[str, tuple[str, bool | None]]:
    """For each flag of any verb: its keyword and, if it is a switch, the value that it sets."""
    by_flag: dict[str, tuple[str, bool | None]] = {}
    for _, signature in _functions().values():
        for keyword, parameter in signature.parameters.items():
            flag = flag_of(parameter.annotation)
            if flag is None or flag.is_argument:
                continue
            value_type = get_args(parameter.annotation)[0]
            is_switch = bool in (value_type, *get_args(value_type))
            for name in "/".join(flag.names_for(keyword)).split("/"):
                by_flag[name] = keyword, not name.startswith("--no-") if is_switch else None
    return by_flag
