"""Validating a call's params, and computing the digest that identifies the call."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from hmz.engine._schemas import summarize_errors
from hmz.flows import Flow, FlowParams, ParamsError


def validate_params(flow: Flow[Any], params: object, label: str) -> FlowParams:
    """Return `params` as an instance of the flow's params class, or raise `ParamsError`."""
    expected: type[FlowParams] = flow.expected_params
    if isinstance(params, expected):
        return params
    given = params.model_dump(by_alias=True) if isinstance(params, BaseModel) else params
    try:
        return expected.model_validate({} if given is None else given)
    except ValidationError as error:
        raise ParamsError(f"{label}: its params do not fit: {summarize_errors(error)}") from None


def call_digest(
    parent: str, ref: str, task: str, grants: object, params: FlowParams, label: str = ""
) -> str:
    """Hash a call's arguments. Stored state is keyed by this, so the result must never change."""
    ordered = _sets_in_order(params.model_dump())
    given = to_jsonable_python(ordered, fallback=_class_name, bytes_mode="hex")
    parts = [parent, ref, task, grants, given, *([label] if label else [])]
    call = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(call.encode()).hexdigest()[:24]


def _sets_in_order(value: object) -> object:
    """Replace sets with sorted lists, since a set's order differs between processes."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, dict):
        return {key: _sets_in_order(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sets_in_order(item) for item in value]
    return value


def _class_name(value: object) -> str:
    return type(value).__name__
