"""`warmprefix check --live` against a real server."""

import re
import subprocess
import sys

from tests.support.world import KINDS

WITH_ONE_ID = """
import sys, types
from app.cli import main
from app.services.checkup import live

live.secrets = types.SimpleNamespace(token_hex=lambda size: "5e" * size)
sys.exit(main())
"""
"""The command, with one id for every run, so that the server reads the long filler only once."""


def test_the_live_check_sees_the_real_cache_and_completes_a_tool_round(world, llama):
    for run, (wire, (_, path)) in enumerate(KINDS.items()):
        world.profile(kind=wire, model="local-model", url=llama + path, provider="max_output_tokens = 8")
        ran = subprocess.run(
            [sys.executable, "-c", WITH_ONE_ID, "check", "--live"],
            env={"WARMPREFIX_HOME": str(world.home), **world.environ},
            capture_output=True,
            text=True,
        )

        assert (ran.returncode, ran.stderr) == (0, ""), wire
        first, second, third = (
            [int(count.replace(",", "")) for count in call]
            for call in re.findall(r"([\d,]+) in, ([\d,]+) cached", ran.stdout)
        )
        assert first[1] > 0.9 * first[0] if run else first[1] < 0.1 * first[0], wire
        assert second[1] >= 0.98 * first[0], wire
        assert third[1] >= 0.98 * second[0], wire
        assert "missed" not in ran.stdout, wire
