import pytest

from hmz.engine._deny import check_rule, denial

RULES = ["git push", "rm -rf /*", "./deploy.sh", "npm publish *", "* --no-verify"]


@pytest.mark.parametrize(
    "line",
    [
        "git push",
        "  git\tpush origin main",
        "cd . && git push",
        "true; git push",
        "false || git push &",
        "echo x | git push",
        "true\ngit push",
        "git \\\n  push",
        "(git push)",
        "{ git push; }",
        "! git push",
        "if true; then git push; fi",
        "for x in a; do git push $x; done",
        "f() { git push; }; f",
        'echo "$(git push)"',
        "echo `git push`",
        "cat <(git push)",
        "x=$(git push)",
        "cat <<E\n$(git push)\nE",
        "GIT_TRACE=1 git push",
        "/usr/bin/git push",
        "\\git 'push'",
        "git $'push'",
        "git -C 'my repo' -c a=b --no-pager push",
        "git >log push",
        "git push 2>&1 >log",
        "sudo -u me git push",
        "env A=1 timeout 5 git push",
        "time git push",
        "echo main | xargs git push origin",
        "find . -name x -exec git push ';'",
        "uv run git push",
        "conda run -n x git push",
        "direnv exec . git push",
        "git submodule foreach git push",
        "git submodule foreach --recursive 'git push'",
        "flock lock -c 'git push'",
        "trap 'git push' EXIT",
        "cd . && git >log push",
        "bash -lc 'cd x && git push'",
        "sudo sh -c \"sh -c 'git push'\"",
        "eval git push",
        "bash <<E\ngit push\nE",
        "echo 'git push' | sh",
        "echo 'git push' | sh -s x",
        "bash -o pipefail <<E\ngit push\nE",
        "git push; if",
        "echo \ud83d; git push",
        "rm -rf /",
        "rm -v -rf /home/me",
        "rm -rf '/a b'",
        "./deploy.sh now",
        "bash scripts/deploy.sh",
        "npm publish",
        "git commit -m x --no-verify",
    ],
)
def test_a_rule_is_tried_on_each_command(line):
    assert "deny" in denial(RULES, {"command": line})


@pytest.mark.parametrize(
    "line",
    [
        "",
        "git pull",
        "git pushy",
        "legit push",
        "git stash push",
        "git submodule foreach git pull",
        "echo git push",
        "git commit -m 'then; git push'",
        "grep -r 'git push' . | head",
        "# git push",
        "cat >README <<'E'\nRun this:\ngit push\nE",
        "bash -c 'echo git push'",
        "rm -rf build",
        "cat deploy.sh",
    ],
)
def test_text_that_only_mentions_a_command_is_allowed(line):
    assert denial(RULES, {"command": line}) is None


@pytest.mark.parametrize("rule", ["", " ", "a && b", "a|b", "a\nb", "a 'b", "Bash(git push)"])
def test_a_rule_that_could_never_match_is_refused(rule):
    with pytest.raises(ValueError, match=r"command|quote"):
        check_rule(rule)
