"""One release of a flow, as an index's `flow.yaml` describes it. Every value is a stranger's."""

import re
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hmz.flows import FlowRefError
from hmz.plugins import strip_control_codes, without_credentials
from hmz_flowverse_git._cache import COMMIT
from hmz_flowverse_git._remotes import Remote, parse_remote
from hmz_flowverse_git._versions import is_range, is_version
from hmz_flowverse_git._yaml import read_yaml

_GITHUB_REPO = re.compile(r"[A-Za-z0-9][\w-]*/(?!\.+$)[\w.-]+", re.ASCII)
# No quote, space or `%`, and no part that starts with `-`, since ssh and its shell get these.
_NETWORK_URL = re.compile(
    r"(?:https?|ssh|git)://(?:\w[\w.:-]*@)?\w[\w.:-]*/[\w.~][\w.~/+-]*"
    r"|(?:\w[\w.-]*@)?\w[\w.-]*:(?!//)[\w.~/][\w.~/+-]*",
    re.ASCII,
)
_PART = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
# A ref that ends in `.py` is a path.
FLOW_NAME = re.compile(rf"(?:{_PART}/)?{_PART}(?<!\.py)")
_MAX_DESCRIPTION = 300

_short = reprlib.Repr()
_short.maxstring = 80


@dataclass(frozen=True)
class Release:
    name: str
    version: str
    remote: Remote
    commit: str
    subdir: PurePosixPath
    description: str
    dependencies: dict[str, str]
    """The range for each flow that it loads. An empty one means the default version."""

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


def read_manifest(file: Path, name: str, version: str) -> Release:
    """Read the manifest in the folder of `name` and `version`. Raise `ValueError` if it is bad."""
    fields = read_yaml(file)
    if not isinstance(fields, dict):
        raise ValueError("it must be a mapping with name, version, repo and commit")

    def text(key: str, *, required: bool = False) -> str:
        value = fields.get(key) or ""
        if not isinstance(value, str):
            raise ValueError(f"its {key} must be text")
        if required and not value.strip():
            raise ValueError(f"it has no {key}")
        return value.strip()

    if text("name", required=True) not in (name, name.rpartition("/")[2]):
        raise ValueError(f"its name {_quoted(text('name'))} is not that of its folder")
    if not is_version(text("version", required=True)):
        raise ValueError(f"its version {_quoted(text('version'))} is not SemVer, such as 1.2.0")
    if text("version") != version:
        raise ValueError(f"its version {text('version')} is not that of its folder")
    if not re.fullmatch(COMMIT, commit := text("commit", required=True).lower()):
        raise ValueError(f"its commit {_quoted(commit)} is not a full commit id")
    return Release(
        name=name,
        version=version,
        remote=_remote(text("repo", required=True)),
        commit=commit,
        subdir=_subdir(text("subdir")),
        description=" ".join(strip_control_codes(text("description")).split())[:_MAX_DESCRIPTION],
        dependencies=_dependencies(fields.get("dependencies") or {}),
    )


def _remote(repo: str) -> Remote:
    if _GITHUB_REPO.fullmatch(repo):
        return Remote(f"https://github.com/{repo}")
    if _NETWORK_URL.fullmatch(repo) or repo.startswith(("file:///", "/")):
        with suppress(FlowRefError):
            if not (remote := parse_remote(repo, Path("/"))).rev:
                return remote
    raise ValueError(f"its repo {_quoted(repo)} is neither OWNER/REPO nor a plain git URL")


def _subdir(text: str) -> PurePosixPath:
    subdir = PurePosixPath(text)
    if subdir.is_absolute() or ".." in subdir.parts or "\\" in text or not text.isprintable():
        raise ValueError(f"its subdir {_quoted(text)} must be a folder inside the repository")
    return subdir


def _dependencies(given: object) -> dict[str, str]:
    if not isinstance(given, dict):
        raise ValueError("its dependencies must map each flow's name to a range of versions")
    for name, wanted in given.items():
        if not FLOW_NAME.fullmatch(name or ""):
            raise ValueError(f"its dependency {_quoted(name)} is not NAME or USER/NAME")
        if wanted and not (isinstance(wanted, str) and is_range(wanted)):
            raise ValueError(
                f"its dependency {name} has {_quoted(wanted)}, which is not a range such as ^1.2.0"
            )
    return {name: wanted or "" for name, wanted in given.items()}


def _quoted(value: object) -> str:
    return _short.repr(without_credentials(str(value)))
