"""Registers the `pi` and `omp` drivers with hmz."""

import json
from dataclasses import replace

from hmz import flows
from hmz.plugins import PROVIDER_VARIABLES, CliFolder, CliLogin, CliSetup, DriverSpec, hookimpl

_PROVIDER = {
    "baseUrl": "$MODEL_URL/v1",
    "api": "openai-completions",
    "apiKey": "scripted",
    "models": [{"id": "scripted", "reasoning": True, "input": ["text"]}],
}
_MODELS = json.dumps({"providers": {"scripted": _PROVIDER}})
_PI_SETTINGS = {
    "defaultProvider": "scripted",
    "defaultModel": "scripted",
    "retry": {"baseDelayMs": 50},
}
_OMP_SETTINGS = {
    "modelRoles": {"default": "scripted/scripted"},
    "startup": {"checkUpdate": False},
    # It would use other CLIs' scripted keys, and look for model servers on this machine.
    "disabledProviders": [
        *("anthropic", "openai", "google", "deepseek"),
        *("ollama", "llama.cpp", "lm-studio"),
    ],
}

_PI_LOGIN = CliLogin(
    (*PROVIDER_VARIABLES, "PI_OFFLINE"),
    (
        CliFolder(
            ".pi/agent",
            "PI_CODING_AGENT_DIR",
            credentials=("auth.json",),
            settings=("settings.json", "models.json", "AGENTS.md"),
        ),
    ),
)
# Its login is in a database, from which a renewal could not be copied back.
_OMP_LOGIN = CliLogin(
    (*PROVIDER_VARIABLES, "AWS_EC2_METADATA_DISABLED"),
    (CliFolder(".omp/agent", "PI_CODING_AGENT_DIR", settings=("config.yml", "models.yml")),),
)


@hookimpl
def hmz_drivers() -> list[DriverSpec]:
    pi = DriverSpec(
        name="pi",
        implementation="hmz_driver_pi._driver:PiDriver",
        program="pi",
        mixins=(
            flows.SteeringAgentMixin,
            flows.AskUserHookAgentMixin,
            flows.ToolsAgentMixin,
            flows.ImagesAgentMixin,
        ),
        efforts=("off", "minimal", "low", "medium", "high", "xhigh", "max"),
        reports="tokens",
        resumes=True,
        forks=True,
        blocks_tools=True,
        skills=True,
        instructions=True,
        install="npm install -g @earendil-works/pi-coding-agent",
        sign_in="run `pi auth login PROVIDER`, or set that provider's API key",
        oldest_tested="1.10.0",
        login=_PI_LOGIN,
        sealed=CliSetup(
            {"PI_OFFLINE": "1"},
            {".pi/agent/models.json": _MODELS, ".pi/agent/settings.json": json.dumps(_PI_SETTINGS)},
        ),
    )
    omp = replace(
        pi,
        name="omp",
        implementation="hmz_driver_pi._driver:OmpDriver",
        program="omp",
        mixins=(*pi.mixins, flows.SubagentStartHookAgentMixin, flows.SubagentStopHookAgentMixin),
        install="npm install -g bun @oh-my-pi/pi-coding-agent",
        sign_in="run `omp` and type /login, or set your provider's API key",
        oldest_tested="18.2.3",
        memory_mib=400,
        login=_OMP_LOGIN,
        sealed=CliSetup(
            {"AWS_EC2_METADATA_DISABLED": "true"},
            {".omp/agent/models.yml": _MODELS, ".omp/agent/config.yml": json.dumps(_OMP_SETTINGS)},
        ),
    )
    return [pi, omp]
