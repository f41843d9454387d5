"""How a project with a `package.json` is installed and tested."""

import re

from hmz_flowverse_official.init._project import Project, Toolchain, table
from hmz_flowverse_official.init._shell import tests_something

_INSTALL = {
    # Unlike `npm ci`, this needs no lock file. It follows one, and leaves it unchanged.
    "npm": "npm install --no-save",
    "pnpm": "pnpm install",
    "yarn": "yarn install",
    "bun": "bun install",
}
_MANAGER_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "pnpm-workspace.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
_SCRIPTS = ("test", "test:ci", "test:unit")
_WATCHES = re.compile(r"--watch(All)?(?![\w-]|[= ]false)|\bvitest (watch|dev)\b")


def javascript_toolchain(project: Project) -> Toolchain | None:
    if not project.has("package.json"):
        return None
    package = project.json("package.json")
    manager = str(package.get("packageManager")).partition("@")[0]
    if manager not in _INSTALL:
        manager = _MANAGER_FILES.get(project.first(*_MANAGER_FILES), "npm")

    scripts, notes, test = table(package, "scripts"), [], ""
    for name in filter(scripts.get, _SCRIPTS):
        if _WATCHES.search(str(scripts[name])):
            notes.append(f"The {name} script in package.json watches files, so it would never end.")
        elif not tests_something(str(scripts[name])):
            notes.append(f"The {name} script in package.json ends the same way whatever is broken.")
        else:
            # Several test runners watch for changes unless CI is set.
            test = f"CI=true {manager} run {name}"
            break
    has_dependencies = package.get("dependencies") or package.get("devDependencies")
    if test and has_dependencies and not project.has("node_modules", ".pnp.cjs"):
        notes.append(f"To work in this folder, not a worktree, first run `{manager} install`.")
    return Toolchain(program=manager, setup=_INSTALL[manager], test=test, notes=tuple(notes))
