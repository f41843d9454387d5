"""Reads a small YAML file that a stranger wrote."""

from pathlib import Path
from typing import Any

import yaml

_MAX_BYTES = 64 * 1024
_MAX_DEPTH = 16
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = (None, "!", f"{_TAG}str", f"{_TAG}seq", f"{_TAG}map", f"{_TAG}null")


class _TextLoader(yaml.SafeLoader):
    """Reads every scalar but null as text. To YAML, `1.10` and some commits are numbers."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        return tag if tag in _PLAIN_TAGS else f"{_TAG}str"

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        # Otherwise a second `commit`, which a reviewer may not have seen, would win.
        if len(mapping) < len(node.value):
            raise ValueError("it has a key twice")
        return mapping


def read_yaml(file: Path) -> object:
    """Return the file's mappings, lists, text and None. Raise `ValueError` with the reason."""
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES // 1024} KiB")
        _check_events(data)
        return yaml.load(data, _TextLoader)
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"it is not valid YAML{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise ValueError("it is not UTF-8 text, or has a control character") from None


def _check_events(data: bytes) -> None:
    """Refuse what could expand, recurse or build an object, before anything is built."""
    depth = 0
    for event in yaml.parse(data, _TextLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            raise ValueError("it has a YAML alias: write the value out")
        if getattr(event, "tag", None) not in _PLAIN_TAGS:
            raise ValueError("it has a YAML tag: write plain values")
