import re
from pathlib import Path

import pytest
from airflow.sdk import DAG

from airflow_watermark.store.settings import SETTING_KEYS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("page", ["README.md", "docs/getting-started.md"])
def test_the_first_dags_that_a_user_copies_are_valid(page, monkeypatch):
    dags, leave = [], DAG.__exit__
    monkeypatch.setattr(DAG, "__exit__", lambda dag, *error: dags.append(dag) or leave(dag, *error))
    for source in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S):
        exec(source, {"__name__": "example"})
    assert {dag.dag_id: dag.task_ids for dag in dags} == {
        "publish_watermarks": ["publish"],
        "hourly_orders": ["ready", "process"],
    }


def test_every_setting_is_documented():
    text = (ROOT / "docs/settings.md").read_text()
    assert [key for key in SETTING_KEYS if f"`{key.removeprefix('watermark.')}`" not in text] == []


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in manual] == []
