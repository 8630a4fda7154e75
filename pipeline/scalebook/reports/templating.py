"""The pages' templates. They escape all text that is not marked safe."""

from functools import cache

import jinja2

from scalebook.phrases import counted, figure, listed, percent


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scalebook.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "figure": figure, "listed": listed, "percent": percent}
    return environment.get_template(name)
