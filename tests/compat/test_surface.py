"""A public name, parameter or flag of the last release goes only with its upgrade step in CHANGELOG.md."""

import json
import re
from pathlib import Path

import pytest

from airflow_watermark.cli.main import main
from tests.compat.surface import describe

RELEASED = json.loads((Path(__file__).parent / "data/surface.json").read_text())
CHANGES = (Path(__file__).parents[2] / "CHANGELOG.md").read_text().split("\n## ")[1]


def unannounced(then, now):
    return {name for name in set(then) - set(now) if not re.search(rf"`{re.escape(name)}\b", CHANGES)}


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_call_that_worked_still_does(name):
    then, now = RELEASED["names"][name], describe(name)
    for kind in ("errors", "templates"):
        assert set(then.get(kind, ())) <= set(now.get(kind, ()))
    assert not unannounced(then["calls"], now["calls"])
    for call in then["calls"].keys() & now["calls"].keys():
        parameters, current = then["calls"][call], now["calls"][call]
        assert not unannounced(parameters, current), call
        for parameter in parameters.keys() & current.keys():
            position, default = parameters[parameter]
            assert position in (None, current[parameter][0]), (call, parameter)
            assert default in ("required", current[parameter][1]), (call, parameter)
        assert [new for new in current.keys() - parameters.keys() if current[new][1] == "required"] == []


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_is_still_offered(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    headings = re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.M)
    assert not unannounced(RELEASED["flags"][command], re.findall(r"-[\w-]+", " ".join(headings)))
