import shutil
import subprocess
import sys

import pytest

from hmz.flows import FlowNotFound, FlowRefError
from hmz.sdk import Hmz


def clear_cache():
    shutil.rmtree(Hmz().folders.cache, ignore_errors=True)


@pytest.fixture(params=["file", "http", pytest.param("ssh", marks=pytest.mark.real)])
def url(request, origin):
    if request.param == "http":
        return request.getfixturevalue("http").url
    return origin.url if request.param == "file" else request.getfixturevalue("ssh")


def test_a_flow_runs_at_a_branch_tag_or_commit(run, origin, url):
    for rev in ("v1", "fix/old", origin.first[:8]):
        clear_cache()
        assert run(f"git+{url}@{rev}#say:say") == "one"


def test_a_commit_that_no_ref_names_is_fetched_even_if_the_remote_refuses_a_shallow_fetch(
    run, origin, http
):
    http.speaks_v2 = False
    origin.sh("git tag -d v1 light; git branch -D fix/old")
    assert run(f"git+{http.url}@{origin.first}#flows/say") == "one"


def test_a_revision_that_is_gone_is_not_served_from_the_cache(run, origin):
    assert run(f"git+{origin.url}@light#say") == "one"
    origin.sh("git tag -d light")
    for rev, cause in [("light", "no branch or tag 'light'"), ("0" * 40, "no commit 000")]:
        with pytest.raises(FlowNotFound, match=cause):
            run(f"git+{origin.url}@{rev}#say")


def test_one_fetch_serves_every_spelling_and_a_cached_commit_needs_none(run, origin, http):
    assert run(f"git+{http.url}@v1#relay", f"{http.url}@v1#say") == "one"
    http.requests.clear()
    assert run(f"git+{http.url}@v1#relay", f"{http.url}@v1#say") == "one"
    assert sum("info/refs" in path for path in http.requests) == 1
    http.requests.clear()
    assert run(f"git+{http.url}@{origin.first}#relay", "say") == "one"
    assert http.requests == []


def test_a_resumed_run_keeps_its_commit_even_with_the_cache_cleared(run, sealed, origin):
    (sealed.project / "broken").touch()
    with pytest.raises(LookupError):
        run(f"git+{origin.url}@main#say")
    (sealed.project / "broken").unlink()
    origin.publish("three")
    clear_cache()
    assert Hmz().resume().run() == "two"
    assert run(f"git+{origin.url}@main#say") == "three"


def test_with_the_remote_down_a_cached_copy_runs_after_a_warning(run, http):
    run(f"git+{http.url}#say")
    http.shutdown()
    http.server_close()
    assert run(f"git+{http.url}#say") == "two"
    assert "cached" in run.warnings[0]
    with pytest.raises(FlowNotFound, match="Connection refused"):
        run(f"git+{http.url}@v1#say")


def test_a_silent_remote_times_out(run, http):
    Hmz().settings_file.write_text("[plugins.git]\npatience = 0.5")
    http.gate.clear()
    with pytest.raises(FlowNotFound, match=r"did not answer for 0\.5 seconds"):
        run(f"git+{http.url}#say")


def test_a_killed_fetch_and_two_at_once_leave_a_valid_cache(sealed, http):
    command = ["hmz", "exec", "-f", f"git+{http.url}#say", "task"]
    http.gate.clear()
    with subprocess.Popen(command) as killed:
        assert http.stalled.wait(60)
        killed.kill()
    both = []
    for _ in range(2):
        http.stalled.clear()
        both.append(subprocess.Popen(command))
        assert http.stalled.wait(60)
    http.gate.set()
    assert [one.wait(60) for one in both] == [0, 0]
    [checkout] = Hmz().folders.cache.glob("git/commits/*/*")
    assert sorted(file.name for file in checkout.glob("flows/*")) == ["relay.py", "say.py"]


@pytest.mark.parametrize(
    "craft",
    [
        "ln -s ../../.. flows/out; git add .; git write-tree",
        "ln -s . flows/a; ln -s a/a/../../x flows/b; git add .; git write-tree",
        "printf '040000 tree %s\\t..\\n' $(git rev-parse HEAD:flows) | git mktree",
    ],
)
def test_a_tree_that_escapes_the_repository_is_refused(run, origin, craft):
    origin.sh(f"git branch crafted $(git commit-tree -m Crafted $({craft}))")
    with pytest.raises(FlowRefError, match="points outside the tree"):
        run(f"git+{origin.url}@crafted#say")
    assert list(Hmz().folders.cache.rglob("*.py")) == []


def test_a_folder_that_escapes_the_repository_is_refused(run, origin):
    with pytest.raises(FlowRefError, match="inside the repository"):
        run(f"git+{origin.url}#../say")


def test_links_inside_and_modes_are_kept(origin):
    origin.sh("ln -s flows/say.py link; touch tool; chmod +x tool; git add .; git commit -qm More")
    root = Hmz().flows.path(f"git+{origin.url}#say").parents[1]
    assert (root / "link").resolve() == root / "flows/say.py"
    assert (root / "tool").stat().st_mode & 0o100


def test_looking_for_a_flow_never_imports_dulwich(sealed, origin):
    assert sealed.hmz("verse", "add", "team", origin.url).returncode == 0
    script = "import sys, hmz.sdk; hmz.sdk.Hmz().flows.load('say'); print('dulwich' in sys.modules)"
    assert sealed.run(sys.executable, "-c", script).stdout == "False\n"
