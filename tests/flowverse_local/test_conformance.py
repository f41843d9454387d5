import shutil

import pytest

from hmz_testkit.conformance import SourceSuite


class TestLocalFolders(SourceSuite):
    @pytest.fixture(params=["local", "user"])
    def source(self, request, sealed):
        def publish(folder):
            owner = sealed.project if request.param == "local" else sealed.home
            shutil.copytree(folder, owner / ".hmz")
            return f"@{request.param}/{{}}"

        return publish
