"""hmz-all requires each distribution that [tool.uv.sources] lists.

In a checkout that means its folder, so that no index is asked for it. An sdist has no such
folders, and requires a compatible version by name.
"""

import tomllib
from pathlib import Path

from setuptools import setup

ROOT = Path(__file__).resolve().parent


def read_pyproject(folder: Path) -> dict:
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def requirements() -> list[str]:
    root = read_pyproject(ROOT)
    uv, version = root["tool"]["uv"], root["project"]["version"]
    folders = {
        read_pyproject(file.parent)["project"]["name"]: file.parent
        for pattern in uv["workspace"]["members"]
        for file in ROOT.glob(f"{pattern}/pyproject.toml")
    }
    # Without the last dot, pip reads `hmz-core` as a name and a version, and caches its wheel by
    # the folder's path. After a `git pull`, it would install the old code again.
    return [
        f"{name} @ {folders[name].as_uri()}/." if name in folders else f"{name}~={version}"
        for name in uv["sources"]
    ]


setup(install_requires=requirements())
