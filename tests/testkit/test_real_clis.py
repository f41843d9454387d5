import json

import pytest

SCRIPT = "[[bash: echo $HOME > seen]] [[say: all done]]"
COMMANDS = {
    "claude": ["-p", SCRIPT, "--allowedTools", "Bash"],
    "codex": ["exec", "--sandbox", "danger-full-access", SCRIPT],
    "kimi": ["-p", SCRIPT],
    "qwen": ["--yolo", SCRIPT],
    "opencode": ["run", SCRIPT],
}


@pytest.mark.real
@pytest.mark.parametrize("cli", COMMANDS)
def test_the_cli_follows_a_script_in_the_sealed_home(sealed, cli):
    done = sealed.run(sealed.require(cli), *COMMANDS[cli])

    assert done.returncode == 0, done.stderr
    assert "all done" in done.stdout
    assert (sealed.project / "seen").read_text() == f"{sealed.home}\n"
    assert sealed.model.agent_requests[0].mentions("[[say: all done]]")


COUNTED = "[[input: 90]] [[cached: 60]] [[tokens: 7]] [[reasoning: 5]] [[say: counted]]"


@pytest.mark.real("claude")
def test_claude_reads_the_token_counts_after_a_dropped_reply(sealed):
    argv = ["-p", f"[[drop: 1]] {COUNTED}", "--output-format=json"]
    result = json.loads(sealed.run(sealed.require("claude"), *argv).stdout)

    assert (result["result"], len(sealed.model.agent_requests)) == ("counted", 2)
    assert result["usage"]["cache_read_input_tokens"] >= 60


@pytest.mark.real("codex")
def test_codex_reads_the_token_counts_after_a_dropped_reply(sealed):
    done = sealed.run(sealed.require("codex"), "exec", "--json", f"[[drop: 1]] {COUNTED}")
    usage = json.loads(done.stdout.splitlines()[-1])["usage"]

    assert len(sealed.model.agent_requests) == 2
    assert (usage["input_tokens"], usage["cached_input_tokens"]) == (90, 60)
    assert (usage["output_tokens"], usage["reasoning_output_tokens"]) == (7, 5)


@pytest.mark.real("codex")
def test_codex_knows_the_usage_limit_for_what_it_is(sealed):
    done = sealed.run(sealed.require("codex"), "exec", "[[limit: 3600]]")

    assert done.returncode == 1
    assert "hit your usage limit" in done.stderr
