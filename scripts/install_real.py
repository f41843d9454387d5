"""Install what the names in real.toml need: agent CLIs into .clis, and system programs."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent
ROOT = SCRIPTS.parent
CLIS = ROOT / ".clis"

_NPM_SETTINGS = "npm_config_userconfig"
_NPM_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}
# Variables that would send an install script to a folder outside its HOME.
_FOLDER = re.compile(r"XDG_\w+_HOME|GROK_HOME|BUN_INSTALL\w*")


def install_programs(programs: dict[str, str]) -> None:
    """Install the Debian package of each missing program, or exit with what to install."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    missing = {name: deb for name, deb in programs.items() if not shutil.which(name, path=path)}
    if not missing:
        return
    packages = sorted(set(missing.values()))
    is_root = os.geteuid() == 0
    if not (shutil.which("apt-get") and (is_root or os.environ.get("CI"))):
        sys.exit(
            f"Not installed: {', '.join(missing)}. Install them, or pass only the names you need.\n"
            f"On Debian or Ubuntu: sudo apt-get install {' '.join(packages)}"
        )
    print(f"Installing Debian's {', '.join(packages)}. Debian may start their services.")
    sudo = [] if is_root else ["sudo", "--non-interactive"]
    apt_get = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    subprocess.run([*apt_get, "update"], check=True)
    subprocess.run([*apt_get, "install", "--no-install-recommends", *packages], check=True)


def npm_install(prefix: Path, manifest: dict[str, Any], *options: str) -> None:
    prefix.mkdir(parents=True, exist_ok=True)
    (prefix / "package.json").write_text(json.dumps(manifest, indent=2))
    folders = [f"--prefix={prefix}", f"--cache={ROOT / '.npm_cache'}"]
    # The engine check would test the system's Node.js.
    always = ["--engine-strict=false", "--no-package-lock", "--no-fund", "--no-audit"]
    # Install scripts get a HOME inside the checkout. npm itself still needs the user's settings.
    settings = {name.lower(): path for name, path in os.environ.items()}.get(_NPM_SETTINGS)
    folders.append(f"--userconfig={settings or Path.home() / '.npmrc'}")
    (home := CLIS / "home").mkdir(exist_ok=True)
    variables = {name: value for name, value in os.environ.items() if not _FOLDER.fullmatch(name)}
    argv = ["npm", "install", *folders, *always, "--loglevel=error", *options]
    subprocess.run(argv, env=variables | {"HOME": str(home)}, check=True)


def install_clis(packages: set[str]) -> None:
    """Add npm packages to .clis, unless it already has them at the pinned versions."""
    manifest = json.loads((SCRIPTS / "clis/package.json").read_text())
    pins, stamp, target = manifest["dependencies"], CLIS / ".installed", CLIS / "package.json"
    installed = json.loads(target.read_text())["dependencies"] if stamp.exists() else {}
    if all(installed.get(name) == pins[name] for name in packages):
        return
    install_programs({"npm": "npm"})
    print(f"Installing {', '.join(sorted(packages))} into .clis.")
    # npm removes whatever the manifest leaves out, so earlier installs stay in it.
    manifest["dependencies"] = {
        name: pins[name] for name in pins if name in {*packages, *installed}
    }
    stamp.unlink(missing_ok=True)
    # Install scripts put the binaries in place.
    npm_install(CLIS, manifest, "--ignore-scripts=false")
    if "node" in packages and not (CLIS / "node_modules/.bin/node").exists():
        sys.exit("npm did not run the install scripts that scripts/clis/package.json allows.")
    stamp.touch()


def install_apart(name: str, entry: dict[str, Any]) -> None:
    """Install `npm_lean` or `pypi` packages into .clis/NAME, and link NAME into .clis/bin."""
    prefix, link = CLIS / name, CLIS / "bin" / name
    pins = entry.get("npm_lean") or entry["pypi"]
    stamp = prefix / ".installed"
    # The path too, because a virtual environment cannot be moved.
    wanted = json.dumps([str(prefix), pins])
    if link.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {name} into .clis.")
    shutil.rmtree(prefix, ignore_errors=True)
    if "npm_lean" in entry:
        install_programs({"npm": "npm"})
        machine = platform.machine()
        here = f"{sys.platform}-{_NPM_ARCHITECTURES.get(machine, machine)}"
        packages = {package.replace("PLATFORM", here): pin for package, pin in pins.items()}
        npm_install(prefix, {"dependencies": packages}, "--ignore-scripts", "--omit=optional")
        program = prefix / "node_modules/.bin" / name
    else:
        venv.create(prefix, symlinks=True)
        uv = [str(ROOT / ".venv/bin/uv"), "pip", "install", "--quiet"]
        folders = [f"--cache-dir={ROOT / '.uv_cache'}", f"--python={prefix}"]
        subprocess.run([*uv, *folders, *(f"{one}=={pin}" for one, pin in pins.items())], check=True)
        program = prefix / "bin" / name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(program, link.parent))
    stamp.write_text(wanted)


def main(names: list[str]) -> None:
    table = tomllib.loads((SCRIPTS / "real.toml").read_text())
    if unknown := [name for name in names if name not in table]:
        choices = "".join(f"\n  {name:12}{entry['about']}" for name, entry in table.items())
        sys.exit(f"Unknown name for --real: {', '.join(unknown)}. Choose from:{choices}")
    entries = [table[name] for name in names or table]
    install_programs(
        {name: deb for one in entries for name, deb in one.get("programs", {}).items()}
    )
    install_clis({package for one in entries for package in one.get("npm", [])})
    for name in names or table:
        if table[name].keys() & {"npm_lean", "pypi"}:
            install_apart(name, table[name])


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(error.cmd)} failed with status {error.returncode}.")
