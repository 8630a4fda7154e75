"""The errors that every kind of table has, and a library's complaint without its credentials."""

import os
import re

from scalebook.errors import InputOutputError
from scalebook.phrases import printable

_SECRET_SETTING = re.compile(r"PASSWORD|SECRET|TOKEN|CREDENTIAL|_KEY(_ID)?$")


def raced(address: str) -> InputOutputError:
    return InputOutputError(
        f"another writer has changed {address} since this job read it, so nothing was written",
        "Run the job again.",
    )


def reason(error: BaseException) -> str:
    """The first line of a library's message. Later lines quote rows, queries and replies."""
    text = str(error).strip().partition("\n")[0] or type(error).__name__
    text = re.sub(r"(?<=://)\S*@", "", text)
    text = re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)
    text = text.partition("<?xml")[0]
    for name, value in os.environ.items():
        if len(value) > 3 and _SECRET_SETTING.search(name):
            text = text.replace(value, "...")
    return printable(text[:400])
