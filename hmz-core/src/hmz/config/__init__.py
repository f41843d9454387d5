"""What the user asks for: the settings file, `-a`, `-e` and `-p`, budgets and prices."""

from hmz.config._arguments import (
    EnvArgument,
    agents_by_role,
    envs_by_role,
    model_and_effort,
    parse_agent,
    parse_env,
    read_params,
    split_params,
)
from hmz.config._budgets import budget_from_json, budget_json, read_budget, read_seconds
from hmz.config._prices import price
from hmz.config._settings import Settings, decode_saved, find_folders, read_settings

__all__ = [
    "EnvArgument",
    "Settings",
    "agents_by_role",
    "budget_from_json",
    "budget_json",
    "decode_saved",
    "envs_by_role",
    "find_folders",
    "model_and_effort",
    "parse_agent",
    "parse_env",
    "price",
    "read_budget",
    "read_params",
    "read_seconds",
    "read_settings",
    "split_params",
]
