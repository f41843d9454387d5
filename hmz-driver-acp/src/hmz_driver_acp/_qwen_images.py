"""Finding whether Qwen Code would send images to a model. Its ACP claims so for every model."""

import json
import re

from hmz.plugins import JsonRpc, Services, failure_for_images, place_file, run_shielded
from hmz_driver_acp._profile import OpenSession
from hmz_driver_acp._qwen_settings import read_settings
from hmz_driver_acp._rpc_client import rpc_client

_HINT = "set its generationConfig.modalities.image in Qwen's settings"
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class ImageCheck:
    """Remembers, for one run, what Qwen assumes of the models that no setting describes."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._assumed: dict[str, bool] = {}

    async def require_images(self, session: OpenSession) -> None:
        """Raise unless the session's model would get images."""
        model = session.model
        takes = await _listed(session.rpc, model)
        if takes is None:
            takes = await _configured(session)
        if takes is None:
            if model not in self._assumed:
                self._assumed[model] = await self._ask_another_qwen(session)
            takes = self._assumed[model]
        if not takes:
            raise failure_for_images("qwen", model, _HINT)

    async def _ask_another_qwen(self, session: OpenSession) -> bool:
        """Start a Qwen that has the model in `modelProviders`, since it describes only those."""
        settings = {"modelProviders": {"openai": [{"id": session.model}]}}
        path = await place_file(session.machine, "qwen.json", json.dumps(settings).encode())
        home = f"{path}.home"
        process = await session.setup.launch(
            session.machine,
            ["qwen", "--acp"],
            variables={
                "QWEN_CODE_SYSTEM_DEFAULTS_PATH": path,
                "QWEN_HOME": home,
                "QWEN_RUNTIME_DIR": None,
                "QWEN_SANDBOX": "false",
                "QWEN_USAGE_STATISTICS_ENABLED": "false",
            },
            writable=[home],
        )
        rpc = rpc_client(process, self._services, "qwen")
        try:
            await rpc.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
            return bool(await _listed(rpc, session.model))
        finally:
            await run_shielded(rpc.aclose(grace=0))


async def _listed(rpc: JsonRpc, model: str) -> bool | None:
    """Return whether the model takes images, or None if Qwen's list of models does not say."""
    providers = (await rpc.call("qwen/status/workspace/providers", {}))["providers"]
    named = [one for each in providers for one in each["models"] if one["baseModelId"] == model]
    for one in sorted(named, key=lambda one: not one.get("isCurrent")):
        if "modalities" in one:
            return bool(one["modalities"].get("image"))
    return None


async def _configured(session: OpenSession) -> bool | None:
    for data in await read_settings(session.setup, session.machine):
        text = _STRING_OR_COMMENT.sub(r"\1", data.decode("utf-8-sig", errors="replace"))
        try:
            settings = json.loads(text)
        except ValueError:
            continue
        match settings:
            case {"model": {"generationConfig": {"modalities": dict(modalities)}}}:
                return bool(modalities.get("image"))
    return None
