"""Rewinds random edits to random trees. Set HMZ_REWIND_SEEDS=FIRST:END to try other seeds."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

SEEDS = range(*map(int, os.environ.get("HMZ_REWIND_SEEDS", "0:12").split(":")))
# Few names, each used for files and folders alike, so that edits collide.
NAMES = ["a", "b", "x.log", "build", "é *", '-"\n', ":(top)\udcff"]
PATTERNS = ["*", "*.log", "a", "/b", "build/", "b/*", "é*", "-*", ":*", ".gitignore", "**/a/b"]
GIT_STATE = "cksum .git/index; git rev-parse HEAD; git branch"


class Checkout:
    """A repository to edit at random, and to question without hmz's code."""

    def __init__(self, folder, variables, seed=0):
        self.folder, self._variables = Path(folder), variables
        self.random = random.Random(seed)

    def git(self, *arguments, inside="."):
        return subprocess.run(
            ["git", *arguments],
            cwd=self.folder / inside,
            env=self._variables,
            capture_output=True,
        ).stdout

    def listed(self, *arguments):
        return set(os.fsdecode(self.git(*arguments)).split("\0")[:-1])

    def files(self):
        """Return each file's mode and bytes, nested repositories' own files included."""
        found = {}
        for parent, folders, names in os.walk(self.folder):
            if parent == str(self.folder):
                folders.remove(".git")
            for path in (Path(parent, name) for name in folders + names):
                name = str(path.relative_to(self.folder))
                if path.is_symlink():
                    found[name] = "120000", os.fsencode(os.readlink(path))
                elif path.is_file():
                    mode = "100755" if path.stat().st_mode & 0o100 else "100644"
                    found[name] = mode, path.read_bytes()
        return found

    def visible(self):
        """Return the files that are neither ignored nor in a nested repository."""
        known = self.listed("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        return {path: file for path, file in self.files().items() if path in known}

    def matching_rules(self, paths):
        # One at a time, since git gives up on a path that leads through a symlink.
        return {path for path in paths if self.git("check-ignore", "--no-index", f"./{path}")}

    def stored(self, ref):
        entries = [entry.split("\t", 1) for entry in self.listed("ls-tree", "-rz", ref)]
        return {path: tuple(details.split()[::2]) for details, path in entries}

    def edit(self, times):
        edits = [self._write] * 6 + [self._set_rules] * 3 + [self._change, self._delete] * 2
        edits += [self._link, self._move, self._nest, self._make_folder, self._use_git]
        for _ in range(times):
            self.random.choice(edits)()

    def _clear_path(self, name=None):
        """Return a random path, with whatever was at it or in its way removed."""
        *folders, last = self.random.choices(NAMES, k=self.random.choice([1, 1, 2, 2, 3]))
        path = self.folder
        for folder in folders:
            path /= folder
            if path.is_symlink() or not path.is_dir():
                remove(path)
                path.mkdir()
        remove(path / (name or last))
        return path / (name or last)

    def _existing(self):
        paths = sorted(path for path in self.files() if ".git" not in path.split("/"))
        return self.folder / self.random.choice(paths or ["a"])

    def _write(self, path=None):
        path = path or self._clear_path()
        path.write_text(f"{self.random.random()}\n")
        path.chmod(self.random.choice([0o644, 0o644, 0o755]))

    def _change(self):
        remove(path := self._existing())
        self._write(path)

    def _delete(self):
        remove(self._existing())

    def _link(self):
        self._clear_path().symlink_to(self.random.choice([*NAMES, "..", "nowhere"]))

    def _move(self):
        target, source = self._clear_path(), self._existing()
        if source.is_file():
            source.rename(target)

    def _make_folder(self):
        (self._clear_path() / "empty").mkdir(parents=True)

    def _set_rules(self):
        rules = self.random.choices(PATTERNS, k=self.random.randint(0, 2))
        text = "".join(f"{self.random.choice(['', '', '!'])}{rule}\n" for rule in rules)
        place = self.random.choice([None, None, None, "info/exclude", "global-rules"])
        path = self.folder / ".git" / place if place else self._clear_path(".gitignore")
        path.write_text(text)

    def _nest(self):
        folder = self._existing().parent
        if folder == self.folder:
            return
        if (folder / ".git").exists():
            remove(folder / ".git")
            return
        self.git("init", "--template=", inside=folder)
        if self.random.random() < 0.7:
            self.git("commit", "--allow-empty", "-m", "Nested", inside=folder)

    def _use_git(self):
        path = f":(literal){self._existing().relative_to(self.folder)}"
        commands = [("add", "-f", path), ("rm", "--cached", path), ("add", "-A")]
        self.git(*self.random.choice(commands))
        if self.random.random() < 0.5:
            self.git("commit", "-m", "Edit")


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def collide(one, other):
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
async def test_a_rewind_loses_no_byte_and_is_otherwise_exact(project, sealed, tmp_path, seed):
    checkout = Checkout(project.folder, dict(sealed.variables), seed)
    checkout.git("config", "core.excludesFile", ".git/global-rules")
    checkout.edit(25)
    then = Checkout(tmp_path / "then", dict(sealed.variables))
    shutil.copytree(checkout.folder, then.folder, symlinks=True)
    wanted = checkout.visible()
    hidden_then = checkout.files().keys() - wanted.keys()

    async def body(workspace):
        ref = await workspace.snapshot()
        checkout.edit(12)
        state = checkout.files(), checkout.visible(), project.sh(GIT_STATE)
        excused = checkout.matching_rules(checkout.visible().keys() - wanted.keys())
        await workspace.rewind(ref)
        return *state, excused

    before, visible, git_state, excused = await project.run(body)
    after = checkout.files()
    assert project.sh(GIT_STATE) == git_state

    # What was ignored or nested, then or now, is untouched.
    spared = {path for path in before if path in hidden_then or path not in visible}
    assert {path: after.get(path) for path in spared} == {path: before[path] for path in spared}

    # Everything else that changed is under the ref that the user was told of.
    if replaced := [path for path in before if after.get(path) != before[path]]:
        stored = checkout.stored(project.notices_at("info")[-1].split()[-1])
        for path in replaced:
            mode, blob = stored[path]
            assert (mode, checkout.git("cat-file", "blob", blob)) == before[path]

    # A new file is gone, unless an ignore rule or a nested repository covers it.
    extra = after.keys() - wanted.keys()
    assert extra <= before.keys()
    unexplained = extra - spared - excused
    unexplained -= then.matching_rules(unexplained) | checkout.matching_rules(unexplained)
    nested = {path.partition("/.git/")[0] for path in hidden_then if "/.git/" in path}
    staged = [entry.split("\t", 1) for entry in then.listed("ls-files", "-z", "--stage")]
    nested |= {path for details, path in staged if details.startswith("160000")}
    assert not {path for path in unexplained if not any(collide(path, one) for one in nested)}

    # An old file is back, unless a spared one is in its way, which the user is warned of.
    for path in wanted:
        if after.get(path) != wanted[path]:
            assert any(collide(path, other) for other in spared | extra), path
            assert project.notices_at("warning")
