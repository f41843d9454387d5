"""Real installers and build backends, in a worktree of a project that they have installed."""

import json
import os
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(900)

UV = Path(sysconfig.get_path("scripts"), "uv")
# Taken before any test is sealed: installers need this machine's package index settings.
INDEX_SETTINGS = {
    "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config"),
    **dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), ""),
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), ""),
    **{
        name: value
        for name, value in os.environ.items()
        if name.startswith(("PIP_", "UV_", "SSL_"))
        or name.upper().endswith(("_CA_BUNDLE", "_PROXY"))
    },
}
BACKENDS = {
    "setuptools": ("'setuptools'", "setuptools.build_meta", ""),
    "setuptools-finder": (
        "'setuptools'",
        "setuptools.build_meta",
        "[tool.setuptools]\npackages = ['shop']\npackage-dir = {shop = 'src/shop'}",
    ),
    "hatch-exact": (
        "'hatchling'",
        "hatchling.build",
        "dependencies = ['editables']\n[tool.hatch.build]\ndev-mode-exact = true",
    ),
    "pdm": (
        "'pdm-backend'",
        "pdm.backend",
        "dependencies = ['editables']\n[tool.pdm.build]\neditable-backend = 'editables'",
    ),
    "flit": ("'flit_core'", "flit_core.buildapi", ""),
    "poetry": ("'poetry-core'", "poetry.core.masonry.api", ""),
    "uv": ("'uv_build'", "uv_build", ""),
}
EDIT = "sed -i.old s/checkout/worktree/ src/shop/cart.py"


def install(project, sealed, backend, *packages):
    requires, module, extra = BACKENDS[backend]
    project.commit(
        {
            ".gitignore": ".venv\n*.egg-info\n__pycache__\n.pdm-build\n",
            "src/shop/__init__.py": "",
            "src/shop/cart.py": "def main(): print('checkout')\n",
            "pyproject.toml": f"[build-system]\nrequires = [{requires}]\n"
            f"build-backend = '{module}'\n[project]\nname = 'shop'\nversion = '1'\n"
            f"description = ''\nscripts.shop = 'shop.cart:main'\n{extra}\n",
        }
    )
    venv = project.folder / ".venv"
    sealed.export(**INDEX_SETTINGS)
    sealed.export(VIRTUAL_ENV=str(venv), PATH=f"{venv}/bin:{sealed.variables['PATH']}")
    sealed.run(UV, "venv", "--python", sys.executable, check=True)
    sealed.run(UV, "pip", "install", "-e", ".", *packages, check=True, timeout=600)


@pytest.mark.real("install")
@pytest.mark.parametrize("backend", BACKENDS)
async def test_an_editable_install_follows_the_worktree(project, sealed, backend):
    install(project, sealed, backend)
    checks = ("shop", f"{project.folder}/.venv/bin/shop")
    found = await project.outputs(EDIT, *checks, "rm src/shop/cart.py", *checks)
    assert found == ["", "worktree", "worktree", "", None, None]


@pytest.mark.real("install")
async def test_installing_in_a_worktree_leaves_the_users_environment_alone(project, sealed):
    install(project, sealed, "flit", "pip")
    sealed.export(UV_PROJECT_ENVIRONMENT=f"{project.folder}/.venv")
    installs = ("pip install -qe . && shop", f"{UV} pip install -qe . && shop", f"{UV} run shop")
    assert await project.outputs(EDIT, *installs) == ["", *["worktree"] * 3]
    assert sealed.run("shop").stdout == "checkout\n"


@pytest.mark.real("toolchains")
async def test_an_npm_workspace_is_the_worktrees_own(project, sealed):
    sealed.require("npm")
    scripts = {"test": "node -p \"require('cart')\""}
    project.commit(
        {
            ".gitignore": "node_modules\npackage-lock.json",
            "package.json": json.dumps({"workspaces": ["cart"], "scripts": scripts}),
            "cart/package.json": json.dumps({"name": "cart", "version": "1.0.0"}),
            "cart/index.js": "module.exports = 'checkout'",
        }
    )
    setup = "npm install --offline --no-audit --no-update-notifier"
    project.sh(setup)
    project.configure(setup=setup)
    edit = "sed -i.old s/checkout/worktree/ cart/index.js"
    assert await project.outputs(edit, "npm -s --no-update-notifier test") == ["", "worktree"]
