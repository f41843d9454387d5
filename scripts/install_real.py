"""Install what the names in real.toml need: agent CLIs into .clis, and system programs."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
CLIS = SCRIPTS.parent / ".clis"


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
    CLIS.mkdir(exist_ok=True)
    stamp.unlink(missing_ok=True)
    target.write_text(json.dumps(manifest, indent=2))
    folders = [f"--prefix={CLIS}", f"--cache={SCRIPTS.parent / '.npm_cache'}"]
    # Install scripts put the binaries in place. The engine check would test the system's Node.js.
    options = ["--ignore-scripts=false", "--engine-strict=false", "--no-package-lock"]
    quiet = ["--no-fund", "--no-audit", "--loglevel=error"]
    subprocess.run(["npm", "install", *folders, *options, *quiet], check=True)
    if "node" in packages and not (CLIS / "node_modules/.bin/node").exists():
        sys.exit("npm did not run the install scripts that scripts/clis/package.json allows.")
    stamp.touch()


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


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(error.cmd)} failed with status {error.returncode}.")
