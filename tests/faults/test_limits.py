import json
import re
import subprocess
import sys
from functools import cache

import pytest

from tests.faults.excesses import REQUESTS, RESPONSES, VALUES
from tests.faults.gateway import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

CPU_SECONDS = 5
MEMORY_BYTES = 5 * (64 << 20)
"""Five times the most that one response may hold."""


@cache
def results(way):
    command = [sys.executable, "-m", "tests.faults.capped", way]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    return {each["name"]: each for each in map(json.loads, done.stdout.splitlines())}, done.stderr


def check(way, name, answer):
    found, errors = results(way)
    assert name in found, errors[-2000:]
    result = found[name]
    assert re.search(answer, result["said"]), result
    assert result["cpu"] < CPU_SECONDS and result["memory"] < MEMORY_BYTES, result
    return result


@pytest.mark.parametrize("name", RESPONSES)
@pytest.mark.parametrize("way", ["sync", "async", "gateway"])
def test_a_response_past_a_limit_is_refused_quickly(way, name):
    code, cause = RESPONSES[name].refusal
    check(way, name, f"(?=.*({code}))(?=.*({cause}))")


@pytest.mark.parametrize("name", REQUESTS)
def test_the_gateway_sends_on_no_request_past_a_limit(name):
    answer = REQUESTS[name].answer
    assert check("gateway", name, answer)["sent"] == answer.startswith("^200")


@pytest.mark.parametrize("name", [name for name, each in REQUESTS.items() if each.in_library])
@pytest.mark.parametrize("way", ["sync", "async"])
def test_the_library_copes_with_a_deep_request(way, name):
    check(way, name, REQUESTS[name].answer)


@pytest.mark.parametrize("name", VALUES)
def test_a_tools_value_or_a_source_past_a_limit_is_refused_quickly(name):
    check("values", name, VALUES[name][1])
