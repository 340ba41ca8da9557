"""Turning TOML tables into dataclasses with msgspec, so that each mistake names its key and the fix."""

import difflib
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from duomic.errors import DuomicError

Table = TypeVar("Table")

_WANTED = {
    inspect.BoolType: "true or false, with no quotes",
    inspect.IntType: "a whole number, with no quotes",
    inspect.FloatType: "a number, with no quotes",
    inspect.StrType: "text in quotes",
    inspect.CustomType: "a file name in quotes",
}


def keys(kind: type) -> dict[str, inspect.Type]:
    """The type of every table and key under `kind`, by dotted name. A table `X | None` has `enabled`."""

    def walk(table: inspect.Type, prefix: str) -> Iterator[tuple[str, inspect.Type]]:
        for field in table.fields if isinstance(table, inspect.DataclassType) else ():
            inner = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
            yield prefix + field.name, inner
            yield from walk(inner, f"{prefix}{field.name}.")
            if isinstance(inner, inspect.DataclassType) and inner is not field.type:
                yield f"{prefix}{field.name}.enabled", inspect.BoolType()

    return dict(walk(inspect.type_info(kind), ""))


def build(kind: type[Table], table: dict[str, Any], folder: Path) -> Table:
    """An instance of the dataclass `kind`. Relative paths start at `folder`."""
    known, given = keys(kind), {}

    def prepare(value: Any, key: str) -> Any:
        """What msgspec lacks: unknown keys in dataclasses, `enabled`, paths, and TOML's own limits."""
        given[key], wanted = value, known[key]
        match wanted, value:
            case inspect.DataclassType(cls=table_kind), dict():
                inner = prepare_table(value, key + ".")
                if convert(inner.pop("enabled", True), bool, key + ".enabled"):
                    return inner
                convert(inner, table_kind, key)  # a table that is switched off is still checked
                return None
            case _, str() if "\0" in value:
                raise DuomicError(f"{key} must be text with no NUL character")
            case _, int() if value.bit_length() > 64:
                raise DuomicError(f"{key} is too large a number")
            case _, float() if not math.isfinite(value):
                raise _mistake(key, value, wanted)
            case inspect.CustomType(), str():
                return folder / os.path.expanduser(value) if value else None  # noqa: PTH111 (Path raises)
            case inspect.LiteralType(), str() | int():
                return str(value).strip().lower()
        return value

    def prepare_table(table: dict[str, Any], prefix: str) -> dict[str, Any]:
        for name in table:
            if "." in name or prefix + name not in known:
                shown = name[:60] if name.isprintable() else ascii(name[:60])
                raise DuomicError(f"unknown setting {prefix}{shown}: {_suggest(prefix, name[:60], known)}")
        return {name: prepare(value, prefix + name) for name, value in table.items()}

    def convert(value: Any, kind: type, key: str) -> Any:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            if isinstance(error.__cause__, DuomicError):  # from a table's own __post_init__
                raise error.__cause__ from None
            key = (key + "".join(re.findall(r"at `\$([\w.]+)`$", str(error)))).lstrip(".")
            raise _mistake(key, given[key], known[key]) from None

    return convert(prepare_table(table, ""), kind, "")


def _mistake(key: str, value: Any, wanted: inspect.Type) -> DuomicError:
    if isinstance(wanted, inspect.DataclassType):
        return DuomicError(f"{key} is a table: write [{key}] once, with its settings on the lines below")
    if isinstance(wanted, inspect.LiteralType):
        fix = " or ".join(map(json.dumps, wanted.values))
    else:
        fix = _WANTED[type(wanted)]
    if key.endswith("password") or isinstance(value, list | dict):
        return DuomicError(f"{key} must be {fix}")
    return DuomicError(f"{key} = {json.dumps(value, default=str, ensure_ascii=False)[:60]} must be {fix}")


def _suggest(prefix: str, name: str, known: dict[str, inspect.Type]) -> str:
    if elsewhere := [key for key in known if key.endswith(f".{name}")]:
        return "move it under " + " or ".join(f"[{key.partition('.')[0]}]" for key in elsewhere)
    neighbours = [key.removeprefix(prefix) for key in known if key.rpartition(".")[0] == prefix[:-1]]
    if close := difflib.get_close_matches(name.lower(), neighbours, n=1):
        return f"did you mean {prefix}{close[0]}?"
    return "choose from " + ", ".join(neighbours)
