import os
import shutil
import subprocess
import sys

import pytest

WITH_GIT = ("bash", "git", "sh", "ls", "cp", "mv", "rm", "rmdir", "find", "sed", "test")


@pytest.mark.parametrize("programs", [pytest.param(WITH_GIT, marks=pytest.mark.slow), ("bash",)])
def test_the_demo_fixes_the_file_in_two_rounds_and_then_does_a_backlog(tmp_path, programs):
    (tmp_path / "bin").mkdir()
    for program in (*programs, "cat", "dirname", "mkdir"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    variables = {"HOME": os.environ["HOME"], "PATH": str(tmp_path / "bin"), "TMPDIR": str(tmp_path)}

    demo = subprocess.run(
        [sys.executable, "-m", "hmz", "demo"],
        env=variables,
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert demo.returncode == 0, demo.stderr
    for said in ("is scripted", "should be 2.5, but is 3", "passed in round 2", "hmz init"):
        assert said in demo.stdout + demo.stderr
    [folder] = tmp_path.glob("hmz-demo-*")
    assert subprocess.check_output([sys.executable, "check.py"], cwd=folder) == b"ok\n"
    assert (folder / ".git").exists() is ("git" in programs)
    said = demo.stdout + demo.stderr
    assert ("2 of 3 merged" if "git" in programs else "needs git") in said
    assert ("it conflicts with" in said) is ("git" in programs)
