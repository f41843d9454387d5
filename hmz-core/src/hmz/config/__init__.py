"""What the user asks for: the settings files, a run's arguments and options, budgets and prices."""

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
from hmz.config._options import options_over, options_to_record, read_options, with_options
from hmz.config._prices import price
from hmz.config._project import (
    ProjectSettings,
    find_project_file,
    flow_settings_over,
    read_project_settings,
    with_project,
)
from hmz.config._settings import FlowSettings, Settings, decode_saved, find_folders, read_settings

__all__ = [
    "EnvArgument",
    "FlowSettings",
    "ProjectSettings",
    "Settings",
    "agents_by_role",
    "budget_from_json",
    "budget_json",
    "decode_saved",
    "envs_by_role",
    "find_folders",
    "find_project_file",
    "flow_settings_over",
    "model_and_effort",
    "options_over",
    "options_to_record",
    "parse_agent",
    "parse_env",
    "price",
    "read_budget",
    "read_options",
    "read_params",
    "read_project_settings",
    "read_seconds",
    "read_settings",
    "split_params",
    "with_options",
    "with_project",
]
