import pytest

from hmz_testkit.conformance import SourceSuite


class TestGit(SourceSuite):
    @pytest.fixture(params=["ref", "flowverse"])
    def source(self, request, sealed):
        def publish(folder):
            script = f"cd {folder} && git init -q && git add . && git commit -qm Flows"
            sealed.run("sh", "-c", script, check=True)
            if request.param == "ref":
                return f"git+file://{folder}@main#flows/{{}}"
            assert sealed.hmz("verse", "add", "team", folder).returncode == 0
            return "@team/{}"

        return publish
