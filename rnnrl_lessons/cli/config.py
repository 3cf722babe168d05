"""Read a TOML file of settings, however an editor saved it."""

import re
import tomllib
from typing import Any

from rnnrl_lessons.support.files import read_text

_BACKSLASHES = (
    "Between double quotes, backslashes begin escapes: write forward slashes, or use 'single "
    "quotes'."
)


def read_config(path: str) -> dict[str, Any]:
    """The file's settings by name. As in flags, hyphens may stand for underscores."""
    text = re.sub(r"\r\n?", "\n", read_text(path))
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().split("\n")[-1]
        if "\\" in line:
            raise ValueError(f"{path} is not valid TOML: {error}. {_BACKSLASHES}") from error
        raise ValueError(
            f"{path} is not valid TOML: {error}, in {line!r}. Write name = value, with text in "
            'straight "quotes", true and false in lower case, and numbers like 0.001 or 100_000.'
        ) from error
    settings = {name.replace("-", "_"): value for name, value in table.items()}
    if len(settings) < len(table):
        raise ValueError(f"{path} gives a setting twice, once with - and once with _. Keep one.")
    for name, value in settings.items():
        if name == "env_kwargs" and not isinstance(value, dict):
            raise ValueError(f"In {path}, env_kwargs must be a table: [env_kwargs].")
        if name != "env_kwargs" and isinstance(value, dict):
            raise ValueError(f"{path} has a table [{name}]. Put its settings at the top instead.")
        if name in ("algorithm", "env", "eval_env", "out", "init", "device") and not isinstance(
            value, str
        ):
            raise ValueError(f"In {path}, {name} must be text in quotes, got {value!r}.")
    for name, value in [*settings.items(), *settings.get("env_kwargs", {}).items()]:
        # Text for an environment may hold line breaks and tabs on purpose, but a path does not.
        is_path = name in ("out", "init") or re.search("path|file|dir|folder", name)
        if is_path and isinstance(value, str) and re.search(r"[\x00-\x1f]", value):
            raise ValueError(f"In {path}, {name} came out as {value!r}. {_BACKSLASHES}")
    return settings
