"""Keeps the values of Secrets out of errors, which go to the status, Events and logs."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from headwater.declarative.manifests import dig

HIDDEN = "***"
_SHORT = 4  # Anything shorter is hidden only where it stands alone, and not inside other words.
_FOREIGN = re.compile(r"(\\x\w\w|\\u\w{4}|\\U\w{8}|[^\0-\x7f])+")
_GO_BYTES = re.compile(r"\[\d+( \d+)+\]")


def secret_values(
    documents: Iterable[Any], files: Mapping[str, bytes] = frozendict()
) -> Iterator[str]:
    """Those of Secrets, their patches and their generators, both plain and in base64.

    `files` has what the generators name.
    """
    for document in documents:
        for text in _given(document, files):
            yield from (text, base64.b64encode(text.encode(errors="replace")).decode())
            with suppress(ValueError):
                yield base64.b64decode(text, validate=True).decode()


def redacted(message: str, values: Iterable[str]) -> str:
    """A line of each value at a time, however often the message has quoted and escaped it."""
    plain, quoted = _GO_BYTES.sub(HIDDEN, _unescaped(message)), set[str]()
    for value in values:
        lines = [_unescaped(line) for line in value.strip().splitlines()]
        quoted |= {line for line in lines if len(line) >= _SHORT or len(lines) == 1}
    patterns = [
        re.escape(line) if len(line) >= _SHORT else rf"(?<!\w){re.escape(line)}(?!\w)"
        for line in sorted(quoted, key=len, reverse=True)
        if line and line in plain
    ]
    return re.sub("|".join(patterns), HIDDEN, plain) if patterns else message


def _unescaped(text: str) -> str:
    """What stays the same when Go, JSON or YAML quotes and folds a text."""
    for character in "&<>":
        text = text.replace(rf"\u{ord(character):04x}", character)
    text = re.sub(r"(\\[nrt]|\s)+", " ", _FOREIGN.sub("?", re.sub(r"\\+", r"\\", text)))
    return re.sub("'+", "'", text.replace("\\", "")).strip()


def _given(document: Any, files: Mapping[str, bytes]) -> Iterator[str]:
    if isinstance(document, list):  # A JSON patch, whose target may be any kind.
        for operation in document:
            if re.match(r"/(data|stringData)\b", str(dig(operation, "path"))):
                yield from _texts(operation.get("value"))
    elif isinstance(document, dict):
        kind = document.get("kind")
        if kind in ("Secret", None):  # A patch may leave its kind to its target.
            yield from _texts([document.get("data"), document.get("stringData")])
        generators = [document] if kind == "SecretGenerator" else document.get("secretGenerator")
        for generator in generators if isinstance(generators, list) else ():
            yield from _generated(generator, files)


def _generated(generator: Any, files: Mapping[str, bytes]) -> Iterator[str]:
    def contents(*fields: str) -> Iterator[str]:
        for name in _texts([dig(generator, field) for field in fields]):
            yield files.get(name.split("=", 1)[-1], b"").decode(errors="replace")

    yield from contents("files")
    lines = (line for text in contents("env", "envs") for line in text.splitlines())
    for pair in (*_texts(dig(generator, "literals")), *lines):
        yield pair.split("=", 1)[-1].strip("\"'")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif value is not None:
        yield str(value)
