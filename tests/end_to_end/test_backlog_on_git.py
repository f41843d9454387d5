"""The `backlog` flow in a real repository: killed at seeded points, and on real CLIs."""

import json
import random
import shutil

import pytest

# Counts down a file's lines, and then kills hmz: before git runs, or just after.
KILLING_GIT = """\
#!/bin/sh
# Let git finish, as it would if the SIGTERM went to it.
trap : TERM
echo >> {folder}/calls
read pid limit is_before < {folder}/plan
test "$(wc -l < {folder}/calls)" -lt "$limit" && exec {git} "$@"
test "$is_before" = 1 || {git} "$@"
kill -9 "$pid"
exec sleep 60
"""
CHECK = "check=touch litter; ! test -e red && ! { test -e left && test -e right; }"


def git(user, *arguments):
    return user.sealed.run("git", *arguments, check=True).stdout.splitlines()


def assert_checkout_is_untouched(user, before):
    assert git(user, "status", "--short", "--branch") + git(user, "log", "--oneline") == before
    holders = [line for line in git(user, "worktree", "list", "--porcelain") if "refs/" in line]
    assert len(holders) == 1


@pytest.fixture
def before(user):
    (user.sealed.project / "mine").write_text("not committed")
    return git(user, "status", "--short", "--branch") + git(user, "log", "--oneline")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1])
def test_a_run_that_is_killed_again_and_again_does_each_task_once(user, before, seed):
    sealed, chance = user.sealed, random.Random(seed)
    (folder := sealed.root / "killing").mkdir()
    (folder / "git").write_text(KILLING_GIT.format(folder=folder, git=shutil.which("git")))
    (folder / "git").chmod(0o755)
    path = sealed.variables["PATH"]
    tasks = "".join(
        f"- [ ] {name}\n  [[bash: touch {name}; grep -q '<<<' both && n=resolved; "
        f"echo ${{n:-{name}}} > both]]\n"
        for name in ("one", "two")
    )
    publish = f"publish=echo $HMZ_TITLE >> {folder}/published"
    line = ["exec", "-f", "backlog", "-a", "coder=fake", "-p", CHECK, "-p", "into=night"]
    line += ["-p", publish, "--", tasks]
    sealed.variables["PATH"] = f"{folder}:{path}"
    merged, kills = set(), 0
    while True:
        (folder / "calls").write_text("")
        (folder / "plan").write_text("0 99999 0\n")
        run = user.start(line[0], "--json", *line[1:])
        (folder / "next").write_text(f"{run.pid} {chance.randint(5, 150)} {chance.randint(0, 1)}\n")
        (folder / "next").replace(folder / "plan")
        output, errors = run.communicate(timeout=200)
        user.wait_until(lambda: not user.processes())
        for event in map(json.loads, output.splitlines()):
            if event["type"] == "turn_started":
                assert event["prompt"].split()[0] not in merged
            elif event["type"] == "artifact_set" and event["name"] == "tasks":
                report = event["value"]
                merged |= {task["title"] for task in report if task["status"] == "merged"}
        if run.returncode != -9:
            break
        line, kills = ["resume"], kills + 1
    sealed.variables["PATH"] = path

    assert (run.returncode, merged) == (0, {"one", "two"}), f"{errors}\n{report}"
    assert kills > 2
    assert git(user, "ls-tree", "--name-only", "night") == ["both", "one", "two"]
    assert git(user, "show", "night:both") == ["resolved"]
    for name in merged:
        commits = git(
            user, "log", "--no-merges", f"--grep=^{name}", "--name-only", "--format=", "night"
        )
        assert commits == ["both", name]
    published = (folder / "published").read_text().split()
    assert sorted(published) == [task["title"] for task in report if task["title"] in published]
    assert all(task["title"] in published or "cut short" in task["reason"] for task in report)
    assert len(git(user, "worktree", "list")) == 1
    assert_checkout_is_untouched(user, before)


@pytest.mark.slow
def test_every_view_shows_a_tasks_own_change(user):
    tasks = "- [ ] Left\n  [[bash: touch left]]\n- [ ] Right\n  [[bash: touch right]]\n"
    tasks += "- [ ] Last\n  [[bash: touch last]]\n  after: 1\n"
    options = ("-p", CHECK, "-p", "jobs=1", "-p", "rounds=2", "-e", "workspace=worktree@HEAD")

    def hmz(*arguments):
        return user.sealed.hmz(*arguments, timeout=200).stdout

    # With `publish`, Right starts without Left's work, and gets it after the red merge.
    hmz("exec", "-f", "backlog", "-a", "fake", *options, "-p", "publish=true", "--", tasks)
    rows = {row["label"]: row["diffstat"] for row in json.loads(hmz("work", "list", "--json"))}
    assert rows == {"": "2 files, +0 -0"} | dict.fromkeys(
        ("Left", "Right", "Last"), "1 file, +0 -0"
    )
    assert "left" not in hmz("work", "diff", "Last")
    assert "b/right" in hmz("work", "diff", "2. Right")
    report = hmz("runs", "report")
    assert "/2-right` | 1 file, +0 -0 | no |" in report
    assert "--full --call 3`" in report
    assert hmz("work", "remove", "--merged").count("removed backlog-") == 2
    assert {row["label"] for row in json.loads(hmz("work", "list", "--json"))} == {"", "Right"}
    assert "# on" not in report


@pytest.mark.real("claude", "codex")
def test_claude_codes_and_codex_reviews(user, before):
    for program in ("claude", "codex"):
        user.sealed.require(program)
    work = {
        "Left": "touch left; git add left; git commit -m Mine",
        "Right": "git checkout -b elsewhere; touch right",
        "Ugly": "touch ugly",
    }

    def script(request):
        title = next(title for title in work if request.mentions(f"Task {title}"))
        if request.model.startswith("claude"):
            return f"[[bash: {work[title]}]]"
        verdict = json.dumps({"done": title != "Ugly", "notes": "Not like this."})
        return f"[[bash: touch meddling]] [[say: {verdict}]]"

    user.sealed.model.default_script = script
    status, events = user.events(
        *("exec", "-f", "backlog", "-a", "coder=claude,reviewer=codex", "-p", CHECK),
        *("-p", "rounds=1", "-p", "publish=true", "-p", "jobs=1"),
        "".join(f"[ ] Task {title}\n" for title in work),
        timeout=400,
    )
    artifacts = events[-1]["artifacts"]
    assert [task["status"] for task in artifacts["tasks"]] == ["merged", "failed", "rejected"]
    assert artifacts["tasks"][1]["reason"].startswith("merged with")
    assert sum(task["cost"] for task in artifacts["tasks"]) == pytest.approx(
        events[-1]["usage"]["cost"]
    )
    assert (status, git(user, "ls-tree", "--name-only", artifacts["branch"])) == (4, ["left"])
    assert_checkout_is_untouched(user, before)


@pytest.mark.real("pi", "copilot")
def test_pi_codes_and_copilot_reviews_under_one_budget(user, before):
    for program in ("pi", "copilot"):
        user.sealed.require(program)

    def script(request):
        title = next(one for one in ("good", "ugly", "late") if request.mentions(f"Task {one}"))
        if request.model != "gpt-5.4":
            return f"[[bash: touch {title}]]"
        verdict = json.dumps({"done": title != "ugly", "notes": "Not like this."})
        return f"[[bash: touch meddling]] [[say: {verdict}]]"

    user.sealed.model.default_script = script
    # Each turn is two replies of 10 tokens. Only both CLIs together spend 80 in two tasks.
    status, events = user.events(
        *("exec", "-f", "backlog", "-a", "coder=pi,reviewer=copilot/gpt-5.4", "-p", CHECK),
        *("-p", "rounds=1", "-p", "jobs=1", "-p", "budget.output_tokens=80"),
        "[ ] Task good\n[ ] Task ugly\n[ ] Task late\n",
        timeout=280,
    )
    turns = [event["role"] for event in events if event["type"] == "turn_ended"]
    assert (status, turns) == (3, ["coder", "reviewer"] * 2)
    assert events[-1]["usage"]["output_tokens"] == user.sealed.model.output_tokens == 80
    artifacts = events[-1]["artifacts"]
    assert [task["status"] for task in artifacts["tasks"]] == ["merged", "rejected", "skipped"]
    assert git(user, "ls-tree", "--name-only", artifacts["branch"]) == ["good"]
    assert_checkout_is_untouched(user, before)
