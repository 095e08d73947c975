"""Every public name, signature and flag of the first release still exists. Its description never changes."""

import json
import re
from pathlib import Path

import pytest

from airflow_watermark.cli.main import main
from tests.compat.surface import describe

FIRST = json.loads((Path(__file__).parent / "data/surface.json").read_text())
#: Each has its upgrade step in CHANGELOG.md.
REMOVED_FLAGS = {"backtest": {"--all", "--chart", "--no-idle-timeout"}}


@pytest.mark.parametrize("name", FIRST["names"])
def test_a_call_that_worked_still_does(name):
    then, now = FIRST["names"][name], describe(name)
    for kind in ("errors", "templates"):
        assert set(then.get(kind, ())) <= set(now.get(kind, ()))
    for call, parameters in then["calls"].items():
        current = now["calls"][call]
        for parameter, (position, default) in parameters.items():
            assert parameter in current, call
            assert position in (None, current[parameter][0]), (call, parameter)
            assert default in ("required", current[parameter][1]), (call, parameter)
        assert [new for new in current.keys() - parameters.keys() if current[new][1] == "required"] == []


@pytest.mark.parametrize("command", FIRST["flags"])
def test_every_flag_is_still_offered(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    headings = re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.M)
    offered = set(re.findall(r"-[\w-]+", " ".join(headings)))
    assert set(FIRST["flags"][command]) - offered == REMOVED_FLAGS.get(command, set())
