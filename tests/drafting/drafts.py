"""What the tests of drafts share."""

import tomllib

import scalebook as sb
from support import write


def drafted(data, target=None, name="d.csv"):
    """The draft's settings and text, once it has run. `data` is a path, or a frame to write to `name`."""
    path = data if isinstance(data, str) or hasattr(data, "stem") else write(name, data)
    text = sb.init(path, target=target)["config"]
    sb.run(write("job.toml", text))
    return tomllib.loads(text), text


def roles_in(settings):
    """Each column that the draft names, with the key that names it."""
    columns, split = settings["columns"], settings["split"]
    roles = {name: role for role in ("numeric", "categorical") for name in columns.get(role, ())}
    roles |= {columns[role]: role for role in ("exposure", "weight") if role in columns}
    return roles | {split[key]: split["method"] for key in ("key", "column") if key in split}


def family_in(settings):
    return settings["model"].get("family", "gaussian")
