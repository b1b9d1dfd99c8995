"""The manual agrees with the code, and leads nowhere that does not exist."""

import re
from pathlib import Path

import pytest
import typer.main

from app.cli import commands
from app.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
MANUAL = (ROOT / "docs/reference/cli.md").read_text()


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def leaves(command, name):
    if not hasattr(command, "commands"):
        yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from leaves(child, f"{name} {word}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_leads_to_every_page():
    pages = {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*/*.md")}
    assert pages - set(links(ROOT / "README.md")) == set()


def test_the_manual_lists_exactly_the_settings_with_their_defaults(monkeypatch):
    rows = dict(re.findall(r"^\| `WARMPREFIX_(\w+)` \| ([^|]*) \|", MANUAL.partition("## Settings")[2], re.M))
    assert set(rows) == {name.upper() for name in Settings.model_fields}

    for name, default in rows.items():
        monkeypatch.setenv(f"WARMPREFIX_{name}", default.strip("`") if default.startswith("`") else "")
    assert dict(Settings()) == {name: field.default for name, field in Settings.model_fields.items()}
    unstated = [name for name, default in rows.items() if not default.startswith("`")]
    assert [name for name in unstated if Settings.model_fields[name.lower()].default] == []


def test_the_manual_has_every_command_and_option():
    sections = re.split(r"^## ", MANUAL, flags=re.M)
    for name, command in leaves(typer.main.get_command(commands()), "warmprefix"):
        section = "".join(text for text in sections[1:] if re.search(rf"^{name}\b", text, re.M))
        options = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
        assert section, name
        assert [flag for flag in options if flag not in section] == [], name


def test_the_index_lists_every_page_of_the_manual():
    index = ROOT / "docs/README.md"
    listed = {(index.parent / target.partition("#")[0]).resolve() for target in links(index)}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}
