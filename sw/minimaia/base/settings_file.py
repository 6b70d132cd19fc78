"""Versioned TOML files of settings, as users type them."""

import re
import tomllib
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from minimaia_hw.spec.errors import ConfigError

from .files import FileError
from .text_file import LONGEST_WORD, QUOTED, check_structure, one_line, read_text

MOST_MIB = 1
_BOOLEAN = re.compile(rf"(?P<kept>{QUOTED})|\b(?:true|false)\b", re.I)


@contextmanager
def reading(path: Path, *, missing: str) -> Iterator[None]:
    """Whatever goes wrong with the file in this block becomes a `ConfigError` that names it."""
    if "\0" in str(path):
        raise ConfigError(f"no file can have the name {str(path)!r}")
    try:
        yield
    except FileNotFoundError:
        raise ConfigError(missing) from None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {one_line(error)}") from None
    except (ConfigError, FileError) as error:
        raise ConfigError(f"{path}: {one_line(error)}") from None


def _expand(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:  # No such user: as in a shell, the tilde is then part of the name.
        return path


def read_settings(path: Path, *, version: int, sections: Container[str]) -> dict[str, Any]:
    """The file's values as they were typed, by key in lower case. Its version is checked, and left out."""
    text = re.sub(r"\r+\n?", "\n", read_text(_expand(path), most_mib=MOST_MIB))
    check_structure(text)
    # TOML's booleans are lower case only, but Python users write False.
    text = _BOOLEAN.sub(lambda match: match["kept"] or match[0].lower(), text)
    settings: dict[str, Any] = {}
    for key, value in _flatten(tomllib.loads(text), "", sections):
        if key in settings:
            raise ConfigError(f"{key} is set twice")
        settings[key] = value

    # First, because a newer file may hold keys that this release does not know.
    found = unquote(settings.pop("version", version))
    if type(found) is not int or found != version:
        raise ConfigError(f"version is {found!r}, but this release reads only version {version}")
    return settings


def _flatten(table: dict[str, Any], prefix: str, sections: Container[str]) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        key = prefix + re.sub(r"[-\s]", "_", name.strip().lower())
        if len(key) > LONGEST_WORD:
            raise ConfigError(f"a key is longer than the limit of {LONGEST_WORD} characters: {key!r}")
        if isinstance(value, dict) and (value or key in sections):
            yield from _flatten(value, f"{key}.", sections)
        else:
            yield key, value


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    near = get_close_matches(word.lower(), list(choices), n=1, cutoff=cutoff)
    return f"; did you mean {near[0]}?" if near else ""


def unquote(value: Any) -> Any:
    if isinstance(value, str):
        value = value.strip().lower()
        if re.fullmatch(r"[+-]?[0-9]{1,18}", value):
            return int(value)
        if re.fullmatch(r"0x[0-9a-f](_?[0-9a-f]){0,15}", value):
            return int(value, 16)
        return {"true": True, "false": False}.get(value, value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
