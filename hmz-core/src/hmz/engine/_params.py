"""A call's params: fitting them to the flow, and telling one call from another by them."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from hmz.engine._schemas import faults
from hmz.flows import Flow, FlowParams, ParamsError


def fit_params(flow: Flow[Any], params: object, label: str) -> FlowParams:
    """`params` as an instance of the flow's own class."""
    expected: type[FlowParams] = flow.expected_params
    if isinstance(params, expected):
        return params
    given = params.model_dump(by_alias=True) if isinstance(params, BaseModel) else params
    try:
        return expected.model_validate({} if given is None else given)
    except ValidationError as error:
        raise ParamsError(f"{label}: its params do not fit: {faults(error)}") from None


def call_digest(parent: str, ref: str, task: str, grants: object, params: FlowParams) -> str:
    """Stored state is found by this, so for the same call it may never change."""
    ordered = _sets_in_order(params.model_dump())
    given = to_jsonable_python(ordered, fallback=_class_name, bytes_mode="hex")
    call = json.dumps([parent, ref, task, grants, given], sort_keys=True, default=str)
    return hashlib.sha256(call.encode()).hexdigest()[:24]


def _sets_in_order(value: object) -> object:
    """A set's order differs from one process to the next."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, dict):
        return {key: _sets_in_order(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sets_in_order(item) for item in value]
    return value


def _class_name(value: object) -> str:
    return type(value).__name__
