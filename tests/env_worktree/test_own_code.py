"""Programs in a worktree run its code, never the checkout's."""

import json
import sys
from pathlib import Path

import pytest

from hmz import flows

pytestmark = pytest.mark.slow

EDIT = "echo 'where = \"worktree\"' > src/shop/cart.py"
SHOW = "-c 'import shop.cart; print(shop.cart.where)'"
FINDER = """\
import sys, importlib.util
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name == "shop":
            return importlib.util.spec_from_file_location(name, "SRC/shop/__init__.py")
sys.meta_path.append(Finder)
"""


class Venv:
    """The user's active virtual environment, with the console script `shop`."""

    def __init__(self, project, sealed, folder):
        self.folder, self._source = folder, project.folder / "src"
        sealed.run(sys.executable, "-m", "venv", "--without-pip", folder, check=True)
        [self.site] = folder.glob("lib/*/site-packages")
        script = folder / "bin/shop"
        script.write_text(f"#!{folder}/bin/python\nimport shop.cart\nprint(shop.cart.where)\n")
        script.chmod(0o755)
        sealed.export(VIRTUAL_ENV=str(folder), PATH=f"{folder}/bin:{sealed.variables['PATH']}")

    def install(self, files):
        for name, text in files.items():
            (self.site / name).parent.mkdir(exist_ok=True)
            (self.site / name).write_text(text.replace("SRC", str(self._source)))

    def install_copy(self, *extra_files, origin="folder"):
        files = dict.fromkeys(["shop/__init__.py", "shop/cart.py", *extra_files], "where = 'copy'")
        files["shop-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
        url = self._source.parent.as_uri()
        origins = {
            "folder": {"url": url, "dir_info": {}},
            "wheel": {"url": f"{url}/build/shop-1-py3-none-any.whl", "archive_info": {}},
        }
        if origin != "index":
            files["shop-1.dist-info/direct_url.json"] = json.dumps(origins[origin])
        self.install({**files, "shop-1.dist-info/METADATA": "Name: shop\n"})


@pytest.fixture
def project(project):
    project.commit(
        {
            ".gitignore": ".venv\nbuild\nnode_modules\n__pycache__\n",
            "pyproject.toml": '[project]\nname = "Shop"\n',
            "src/shop/__init__.py": "",
            "src/shop/cart.py": "where = 'checkout'\n",
        }
    )
    return project


@pytest.fixture
def venv(project, sealed):
    return Venv(project, sealed, project.folder / ".venv")


@pytest.mark.parametrize("style", ["path", "finder", "symlink", "folder", "index", "PYTHONPATH"])
async def test_python_imports_the_worktrees_code(project, sealed, venv, style):
    if style == "path":
        venv.install({"easy-install.pth": "SRC\n"})
    elif style == "finder":
        venv.install({"shop.pth": "import _shop\n", "_shop.py": FINDER})
    elif style == "symlink":
        (venv.site / "shop").symlink_to(project.folder / "src/shop")
    elif style in ("folder", "index"):
        venv.install_copy(origin=style)
    else:
        sealed.export(PYTHONPATH=str(project.folder / "src"))
    checks = ["shop", f"python {SHOW}", f"{venv.folder}/bin/shop"]
    if style != "PYTHONPATH":
        checks += [f"python -I {SHOW}", "PYTHONPATH=tests shop"]
    found = await project.outputs(EDIT, *checks, "rm -r src/shop", *checks)
    assert found == ["", *["worktree"] * len(checks), "", *[None] * len(checks)]


@pytest.mark.parametrize(
    ("origin", "extra_files", "shown"),
    [("folder", [], "worktree"), ("wheel", [], "worktree"), ("folder", ["shop/fast.so"], None)],
)
async def test_a_python_that_is_not_on_path_never_runs_its_copy(
    project, sealed, origin, extra_files, shown
):
    path = sealed.variables["PATH"]
    venv = Venv(project, sealed, sealed.home / "other")
    sealed.export(PATH=path, VIRTUAL_ENV="")
    venv.install_copy(*extra_files, origin=origin)
    assert await project.outputs(EDIT, f"{venv.folder}/bin/shop") == ["", shown]


async def test_a_copy_in_a_namespace_hides_no_other_package_there(project, venv):
    project.sh("git rm -q src/shop/__init__.py; git commit -qm Namespace")
    venv.install_copy()
    (venv.site / "shop/__init__.py").rename(venv.site / "shop/other.py")
    venv.install({"shop-1.dist-info/RECORD": "shop/cart.py,,\n"})
    found = await project.outputs(EDIT, "shop", "python -c 'import shop.other'")
    assert found == ["", "worktree", ""]


async def test_a_dependency_from_a_wheel_in_the_checkout_is_left_alone(project, venv):
    origin = {"url": f"{project.folder.as_uri()}/vendor/tax-1.whl", "archive_info": {}}
    venv.install(
        {
            "tax.py": "",
            "tax-1.dist-info/RECORD": "tax.py,,\n",
            "tax-1.dist-info/direct_url.json": json.dumps(origin),
        }
    )
    assert await project.outputs("python -c 'import tax'") == [""]


async def test_each_derived_folder_runs_its_own_code(project, venv):
    venv.install({"shop.pth": "SRC\n"})

    async def body(workspace):
        derived = await workspace.derive_worktree()
        envs = [workspace, derived, await derived.derive_worktree(dir="build/inner")]
        envs.append(await derived.derive_temp_clone("copy"))
        for number, env in enumerate(envs):
            await env.write("src/shop/cart.py", f"where = {number}".encode())
        envs.append(await derived.derive_subdir(subdir="sub"))
        return [(await env.exec(["shop"]))[1].strip() for env in envs]

    assert await project.run(body, env="worktree") == ["0", "1", "2", "3", "1"]


def test_an_agent_and_the_flow_itself_run_the_worktrees_code(project, sealed, venv):
    venv.install({"shop.pth": "SRC\n"})
    (sealed.home / "own.py").write_text(
        "import os\nfrom hmz.agents import AgentBase\nfrom hmz.flows import flow\n@flow\n"
        "def run(agents: tuple[AgentBase], task):\n"
        "    agents[0](task)\n    os.system('shop >> seen')\n"
    )
    task = f"[[bash: {EDIT}; shop > seen]]"
    sealed.hmz("exec", "-f", "~/own.py", "-a", "fake", "-e", "workspace=worktree", task)
    assert (project.worktrees()[0] / "seen").read_text().split() == ["worktree"] * 2


@pytest.mark.parametrize("how", ["copy", "link"])
async def test_the_checkouts_venv_can_be_brought_along(project, venv, how):
    venv.install({"shop.pth": "SRC\n"})
    project.configure(**{"copy": [".venv"]} if how == "copy" else {"setup": f"ln -s {venv.folder}"})
    prefix = "python -c 'import os, sys; print(os.path.realpath(sys.prefix))'"
    _, shown, active = await project.outputs(EDIT, "PYTHONPATH=tests shop", prefix)
    assert shown == "worktree"
    assert active not in (None, str(venv.folder))


async def test_the_users_own_sitecustomize_still_runs(project, sealed, venv):
    (sealed.home / "sitecustomize.py").write_text("print('mine')")
    sealed.export(PYTHONPATH=str(sealed.home))
    assert await project.outputs("python -c pass") == ["mine"]


@pytest.mark.parametrize("style", ["built", "ignored"])
async def test_an_install_that_cannot_be_moved_is_refused(project, venv, style):
    if style == "built":
        venv.install_copy("shop/fast.so")
    else:
        project.sh("mkdir build; ln -s ../src/shop build/shop")
        venv.install({"shop.pth": "SRC/../build\n"})
    with pytest.raises(flows.WorktreeError, match=r"\[worktree\] setup"):
        await project.outputs()
    assert project.worktrees() == []
    project.configure(setup="python -m venv --without-pip .venv")
    assert await project.outputs(f"python {SHOW}") == [None]


async def test_programs_on_path_are_the_worktrees(project, sealed):
    project.sh(
        """mkdir -p bin ~/bin build node_modules/.bin node_modules/x
        for path in bin/one sub/two sub/three build/four node_modules/x/five
        do printf '#!/bin/sh\necho checkout\n' > $path; chmod +x $path; done
        ln -s "$PWD/sub/two" ~/bin; ln -s ../../sub/three ../x/five node_modules/.bin
        git add .; git commit -qm Programs"""
    )
    folders = [project.folder / name for name in ("bin", "build", "node_modules/.bin")]
    sealed.export(
        PATH=":".join(map(str, (*folders, sealed.home / "bin", sealed.variables["PATH"])))
    )
    edit = "printf '#!/bin/sh\necho worktree\n' | tee bin/one sub/two > sub/three"
    found = await project.outputs(edit, "one", "two", "three", "four", "five", "rm sub/two; two")
    assert found == ["", "worktree", "worktree", None, None, "checkout", None]


@pytest.mark.parametrize("route", ["parent", "link"])
async def test_a_node_package_that_leads_to_the_checkout_is_refused(project, route):
    project.sh("mkdir -p node_modules/@shop; ln -s ../../sub node_modules/@shop/sub")
    if route == "link":
        project.configure(setup=f"ln -s {project.folder}/node_modules")

    async def body(workspace):
        tree = await workspace.derive_worktree(dir="build/tree" if route == "parent" else None)
        return Path(tree.workdir, "node_modules/@shop/sub").resolve().relative_to(tree.workdir)

    with pytest.raises(flows.WorktreeError, match=r"@shop/sub.*\[worktree\] setup"):
        await project.run(body)
    project.configure(copy=["node_modules"])
    assert await project.run(body) == Path("sub")
