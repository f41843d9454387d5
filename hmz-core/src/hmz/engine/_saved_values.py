"""Encoding the values that a flow saves in its record: `ctx.state` and artifacts."""

import json
from collections.abc import Callable

from hmz.flows import StateNotSerializable
from hmz.plugins import limits


def encode_saved(
    value: object, name: str, default: Callable[[object], object] | None = None
) -> str:
    """Return `value` as JSON text.

    Args:
        value: What the flow saves.
        name: What errors call it.
        default: Converts an object that is not JSON, as in `json.dumps`.

    Raises:
        StateNotSerializable: It is not JSON, or is too large.
    """
    try:
        text = json.dumps(value, allow_nan=False, default=default)
    except (TypeError, ValueError, RecursionError) as error:
        raise StateNotSerializable(
            f"{name} cannot be saved: {error}. Store JSON: lists, dicts of plain values, "
            "or model.model_dump(mode='json')"
        ) from None
    if len(text) > limits.STATE_VALUE_BYTES:
        raise StateNotSerializable(
            f"{name} is over {limits.STATE_VALUE_BYTES // limits.MIB} MiB: "
            "write it to a file, and keep the path"
        )
    return text
