"""`warmprefix check --live` against a real server."""

import re
import subprocess
import sys

import pytest

from tests.support.world import KINDS


@pytest.mark.parametrize("wire", KINDS)
def test_the_live_check_sees_the_real_cache_and_completes_a_tool_round(world, llama, wire):
    world.profile(
        kind=wire, model="local-model", url=llama + KINDS[wire][1], provider="max_output_tokens = 8"
    )
    ran = subprocess.run(
        [sys.executable, "-m", "app", "check", "--live"],
        env={"WARMPREFIX_HOME": str(world.home), **world.environ},
        capture_output=True,
        text=True,
    )

    assert (ran.returncode, ran.stderr) == (0, "")
    first, second, third = (
        [int(count.replace(",", "")) for count in call]
        for call in re.findall(r"([\d,]+) in, ([\d,]+) cached", ran.stdout)
    )
    assert first[1] < 0.1 * first[0]
    assert second[1] >= 0.98 * first[0]
    assert third[1] >= 0.98 * second[0]
    assert "missed" not in ran.stdout
