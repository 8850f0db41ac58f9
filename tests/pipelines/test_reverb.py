import os
import platform
import subprocess
import sys

import pytest

from tests.conftest import ROOT, own_environment, without_network


@pytest.mark.skipif(
    (sys.version_info[:2], sys.platform, platform.machine()) != ((3, 11), "linux", "x86_64"),
    reason="Reverb has a wheel only for Python 3.11 on x86-64 Linux",
)
def test_samples_from_a_real_server_equal_the_stores_rows(small, tmp_path):
    """Reverb's server listens on all interfaces, so it gets a namespace that has only loopback."""
    line = [*without_network(), own_environment(tmp_path / "env", "reverb"), ROOT / "tests/pipelines/reverb_session.py"]
    settings = os.environ | {"PHISTORE_HOME": str(small.root)}
    result = subprocess.run(line, env=settings, capture_output=True, text=True, timeout=400)
    assert result.stdout == "equal\n", result.stderr[-3000:]
