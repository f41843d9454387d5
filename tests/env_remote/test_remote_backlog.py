import pytest

pytestmark = pytest.mark.real

START = "git init -q && git -c user.name=A -c user.email=a@example.com commit --allow-empty -m A"


def test_a_list_here_is_done_in_a_repository_there(sealed, remote):
    sealed.run("sh", "-c", f'cd "$0" && {START}', remote.workdir, check=True)
    where = "${SSH_CONNECTION:+ssh}${SLURM_STEP_ID:+slurm}"
    (sealed.project / "list.md").write_text(
        f"- [ ] Good [[bash: echo {where} > good]]\n- [ ] Bad [[bash: touch red]]\n"
    )
    done = sealed.hmz(
        *("exec", "-f", "backlog", "-a", "coder=fake", "-e", f"workspace={remote.env}"),
        *("-p", "check=! test -e red", "-p", "into=night", "-p", "rounds=1", "list.md"),
        timeout=200,
    )
    assert done.returncode == 4, done.stdout + done.stderr
    host = remote.env.partition("/")[0]
    for printed in (done.stdout, sealed.hmz("runs", "report").stdout):
        assert f"git merge night    # on {host}\n" in printed
    diff = sealed.hmz("work", "diff", "night")
    is_shared = remote.workdir == sealed.project
    assert ("b/good" if is_shared else f"night is on {host}: use git") in diff.stdout + diff.stderr
    merged = sealed.run("git", "-C", remote.workdir, "grep", "", "night").stdout
    assert merged == f"night:good:{remote.env.partition('@')[0]}\n"
