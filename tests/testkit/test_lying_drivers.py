"""The suite fails a driver that declares what it cannot do, or mishandles a fault."""

import re

import pytest

pytestmark = pytest.mark.slow

FALSE_CLAIMS = """
    mixins=__import__("hmz.flows").flows.AgentMixin.__subclasses__(),
    forks=True, skills=True, structured_output=True,
"""


@pytest.mark.parametrize(
    ("edits", "exposed_by"),
    [
        pytest.param(
            {"mixins=(),": FALSE_CLAIMS},
            ["a_fork", "skills", "schema", "a_goal", "a_loop", "refused_permission", "a_question"],
            id="declarations",
        ),
        pytest.param({'"tokens"': '"cost"'}, ["a_session_remembers"], id="cost"),
        pytest.param(
            {
                "mixins=(),": FALSE_CLAIMS,
                "setup.resume or ": "",
                '"refusal": await': '"refusal": None, "ignored": await',
            },
            ["a_subagent", "stopped_run", "blocks_commands", "steering"],
            id="ignoring",
        ),
        pytest.param({"=written": "=written + 1"}, ["final_answer"], id="miscounting"),
        pytest.param(
            {"await run_shielded(cli.aclose(grace=0))": "pass"}, ["never_exits"], id="abandoning"
        ),
    ],
)
def test_a_faulty_driver_fails(author, edits, exposed_by):
    folder = author.new("driver", "walrus")
    sources = {path: path.read_text() for path in folder.glob("src/*/*.py")}
    for old, new in edits.items():
        [path] = [path for path, text in sources.items() if old in text]
        path.write_text(path.read_text().replace(old, new))
    author.install(folder)

    report = author.pytest(folder, "-k", " or ".join(exposed_by), status=1)

    outcomes = re.findall(r"^(PASSED|FAILED|SKIPPED|ERROR) ", report, re.MULTILINE)
    assert outcomes == ["FAILED"] * len(exposed_by), report
