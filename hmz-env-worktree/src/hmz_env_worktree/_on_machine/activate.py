"""Works out the variables with which programs in a worktree run that worktree's code."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from . import scripts
from .node import leads_to_source, linked_packages
from .redirect import Checkouts

# Variables that tell a tool where a project's code is.
_CODE_PATHS = (
    *("PYTHONPATH", "MYPYPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "CLASSPATH", "GOPATH"),
    *("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "PKG_CONFIG_PATH", "CARGO_TARGET_DIR"),
    *("UV_PROJECT", "PIPENV_PIPFILE", "BUNDLE_GEMFILE", "GOWORK"),
)
_HOOK_ENDING = """
if __name__ == "sitecustomize":
    import_next_sitecustomize()
redirect({!a}, {!a}, {!a})
"""


def main(
    worktree: str, others: list[str], folder: str, source: str, workdir: str, venvs: list[str]
) -> dict[str, Any]:
    """Write the worktree's launchers and overlays into `folder`, and return its variables.

    Args:
        source: The folder that the worktree's `workdir` stands for.
        venvs: Where it may have a virtual environment of its own. The first found is activated.
    """
    checkouts = Checkouts(os.path.realpath(worktree), [os.path.realpath(one) for one in others])
    hook = f"{folder}/hook/sitecustomize.py"
    variables = {
        name: ":".join(_moved(entry, checkouts) for entry in os.environ[name].split(":"))
        for name in _CODE_PATHS
        if os.environ.get(name)
    }
    variables["PYTHONPATH"] = ":".join(
        filter(None, (os.path.dirname(hook), variables.get("PYTHONPATH")))
    )
    if os.path.isabs(os.environ.get("UV_PROJECT_ENVIRONMENT", "")):
        variables["UV_PROJECT_ENVIRONMENT"] = ".venv"

    def inspect(python: str) -> dict[str, Any]:
        places = {"worktree": checkouts.worktree, "others": checkouts.others, "folder": folder}
        return _inspect(python, source, hook=hook, workdir=os.path.realpath(workdir), **places)

    pythons = {os.path.dirname(python): inspect(python) for python in _active_pythons()}
    path = _search_path(checkouts, f"{folder}/bin", pythons)
    active = {os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")}
    for bin_folder, python in pythons.items():
        if python.get("overlay") and active & {python["prefix"], os.path.dirname(bin_folder)}:
            variables["VIRTUAL_ENV"] = python["overlay"]
    in_use = list(pythons.values())
    for venv in venvs:
        if os.path.exists(f"{venv}/pyvenv.cfg"):
            in_use = [inspect(f"{venv}/bin/python")]
            # It has an overlay if it is only a symlink to an environment elsewhere.
            variables["VIRTUAL_ENV"] = in_use[0].get("overlay") or venv
            path.insert(0, f"{variables['VIRTUAL_ENV']}/bin")
            break
    variables["PATH"] = ":".join(dict.fromkeys(path))

    copies = {}
    for python in (*pythons.values(), *in_use):
        copies.update(python.get("copies", {}))
    os.makedirs(os.path.dirname(hook), exist_ok=True)
    with open(hook, "w") as file:
        file.write(Path(__file__).with_name("redirect.py").read_text())
        file.write(_HOOK_ENDING.format(checkouts.worktree, checkouts.others, copies))

    problems = [problem for python in in_use for problem in python.get("problems", ())]
    node_path = list(filter(None, variables.get("NODE_PATH", "").split(":")))
    for link in linked_packages(os.path.realpath(workdir), node_path, checkouts):
        problems.append(f"Node.js would load {os.path.realpath(link)} through {link}")
    missing = [path for python in in_use for path in python.get("missing", ())]
    return {"variables": variables, "problems": problems, "missing": missing}


def _moved(entry: str, checkouts: Checkouts) -> str:
    """Return the worktree's counterpart of a folder in a search path."""
    moved = checkouts.moved(entry)
    # Where the home folder is a repository, what it does not track is the user's tools.
    top = checkouts.top_of(os.path.realpath(entry))
    is_home = f"{os.path.realpath(os.path.expanduser('~'))}/".startswith(f"{top}/")
    return entry if is_home and not os.path.exists(moved) else moved


def _active_pythons() -> list[str]:
    """Return the interpreters that `python`, `python3` and VIRTUAL_ENV name, one per folder."""
    found = [shutil.which("python3"), shutil.which("python")]
    if os.environ.get("VIRTUAL_ENV"):
        found.append(shutil.which("python", path=os.path.join(os.environ["VIRTUAL_ENV"], "bin")))
    return list({os.path.dirname(one): one for one in found if one and os.path.isabs(one)}.values())


def _inspect(python: str, cwd: str, **request: object) -> dict[str, Any]:
    """Run `overlay.main` with `python`. Return nothing if that is broken, or older than 3.8."""
    runner = os.path.join(os.path.dirname(__file__), "run.py")
    try:
        # In `cwd`, since pyenv and its like choose the interpreter by folder.
        done = subprocess.run(
            [python, "-B", runner, "overlay"],
            input=json.dumps(request).encode(),
            capture_output=True,
            cwd=cwd,
        )
    except OSError:
        return {}
    last_line = done.stdout.rstrip().rpartition(b"\n")[2]
    answer: dict[str, Any] = json.loads(last_line) if last_line.startswith(b"{") else {}
    if "error" in answer:
        return {"problems": [f"no environment can be laid over {python}: {answer['error']}"]}
    return answer


def _search_path(
    checkouts: Checkouts, launchers: str, pythons: dict[str, dict[str, Any]]
) -> list[str]:
    """Return the worktree's PATH, and write `launchers` for the programs that it cannot express."""
    shutil.rmtree(launchers, ignore_errors=True)
    path = []
    for index, folder in enumerate(os.environ.get("PATH", os.defpath).split(":")):
        overlay = pythons.get(folder, {}).get("overlay")
        moved = _moved(folder, checkouts)
        own = f"{launchers}/{index}"
        for entry in scripts.entries(folder) if os.path.isabs(folder) else ():
            if not entry.is_symlink():
                continue
            if leads_to_source(entry.path, checkouts):
                if moved == folder and _moved(entry.path, checkouts) != entry.path:
                    scripts.write_launcher(f"{own}/{entry.name}", checkouts.moved(entry.path))
            elif moved != folder and folder.endswith("node_modules/.bin"):
                # A dependency's program, which may be the agent's own CLI.
                os.makedirs(own, exist_ok=True)
                os.symlink(entry.path, f"{own}/{entry.name}")
        added = [f"{overlay}/bin"] * bool(overlay) + [own] * os.path.isdir(own)
        path += [*added, folder] if moved == folder else [moved, *added]
    return path
