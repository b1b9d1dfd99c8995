"""Parses and writes SKILL.md in the Agent Skills format, for folders, admins and the model alike."""

import json
import re
import unicodedata

from app.errors import Invalid
from app.services.profiles.files.layout import fold
from app.services.profiles.files.text import FileError, normalise, without_leading_blank_lines
from app.values.base import replace_lone_surrogates
from app.values.profile import Skill

MAX_FILES = 200
MAX_FILE_BYTES = 256 * 1024
MAX_DESCRIPTION = 1024
"""The format's own limit, which holds for what the model writes."""
MAX_OPERATORS_DESCRIPTION = 16_384
"""The limit for an operator's skills, since published ones exceed the format's."""

_Fields = dict[str, tuple[str | None, int]]
"""Each field of the front matter, and its line."""
_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*(\n.*?)??\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_UNQUOTED_VALUE = re.compile(r"^([\w-]++: ++)([^\s\"'|>].*)$", re.MULTILINE)


def parse_skill(
    text: str,
    *,
    name: str | None = None,
    files: dict[str, str] | None = None,
    max_description: int = MAX_DESCRIPTION,
) -> Skill:
    """Parse a SKILL.md, whose front matter must have `name` if that is given. Raises Invalid."""
    try:
        fields, body = _split(_checked(text))
        skill = Skill(_name(fields, name), _description(fields, max_description), body)
    except FileError as error:
        raise _invalid("SKILL.md", error) from None
    return skill.replace(files=_checked_files(files or {}))


def render_skill(skill: Skill) -> str:
    import yaml

    fields = {"name": skill.name, "description": skill.description}
    front = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=float("inf"))
    return f"---\n{front}---\n" + (f"\n{skill.body}\n" if skill.body else "")


def check_skill_path(path: str) -> str:
    """Return the usual spelling of a supporting file's path. Raises Invalid."""
    # Normalising takes quadratic time on a run of accents, and shortens a text by less than this.
    clean = unicodedata.normalize("NFC", path[:2048]).replace("\\", "/").removeprefix("./")
    if len(clean) > 255 or not clean.isprintable():
        cause = "must be at most 255 printable characters"
    elif ":" in clean or any(not part.strip(". ") for part in clean.split("/")):
        cause = "must be relative and stay inside the skill's folder, as references/api.md does"
    elif fold(clean) == "skill.md":
        cause = "is the skill itself, not a supporting file"
    else:
        return clean
    raise Invalid("invalid_skill_path", f"The path {path[:255]!r} {cause}.")


def skill_from(text: str, folder: str) -> Skill:
    """Parse a folder's normalised SKILL.md. The folder's name replaces a bad one. Raises FileError."""
    try:
        fields, body = _split(text)
    except FileError:
        fields, body = _split(text, quoting=True)
    name, line = fields["name"]
    if not _NAME.fullmatch(name or ""):
        fields["name"] = "-".join(re.findall("[a-z0-9]+", fold(folder))), line
    return Skill(_name(fields, None), _description(fields, MAX_OPERATORS_DESCRIPTION), body)


def _split(text: str, *, quoting: bool = False) -> tuple[_Fields, str]:
    """Return the front matter's fields, and the body.

    `quoting` takes one-line values as they stand. Authors write `Use when: asked`, which is not YAML.
    """
    match = _FRONT_MATTER.match(text)
    if match is None:
        raise FileError("must start with front matter: a name and a description between two lines of ---.", 1)
    first_line = text.count("\n", 0, text.index("---")) + 1
    missing: _Fields = dict.fromkeys(("name", "description"), (None, first_line))
    front = match[1] or ""
    if quoting:
        front = _UNQUOTED_VALUE.sub(lambda line: line[1] + json.dumps(line[2], ensure_ascii=False), front)
    return missing | _fields(front, first_line), without_leading_blank_lines(text[match.end() :])


def _name(fields: _Fields, expected: str | None) -> str:
    name, line = fields["name"]
    if name is None:
        raise FileError("has no name in its front matter.", line)
    if not _NAME.fullmatch(name):
        raise FileError(
            "name must be 1 to 64 lower-case letters and digits, with single hyphens between.", line
        )
    if expected not in (None, name):
        raise FileError(f"name is {name!r}, but the skill is stored as {expected!r}. Make them equal.", line)
    return name


def _description(fields: _Fields, most: int) -> str:
    description, line = fields["description"]
    if description is None:
        raise FileError("has no description in its front matter.", line)
    if not 0 < len(description) <= most or re.search(r"[\x00-\x1f\x7f-\x9f]", description):
        raise FileError(f"description must be 1 to {most:,} characters of text.", line)
    return description


def _fields(front: str, first_line: int) -> _Fields:
    """Return the name and description with their line numbers. Each is made one line, for the index."""
    import yaml

    try:
        # Nodes and not values: they know their line, keep `no` as text, and expand no aliases.
        root = yaml.compose(front, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        hint = "Quote a value that holds a colon, and use plain spaces, not tabs or non-breaking ones."
        raise FileError(f"front matter is not valid YAML: {error.problem}. {hint}", line) from None
    except yaml.reader.ReaderError as error:
        line = first_line + front.count("\n", 0, error.position)
        raise FileError("front matter holds a control character, which YAML does not allow.", line) from None
    except (RecursionError, ValueError, OverflowError):
        raise FileError("front matter is not valid YAML: too deep, or a bad escape.", first_line) from None
    fields: _Fields = {}
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if key.value in ("name", "description"):
            line = first_line + key.start_mark.line
            if key.value in fields or not isinstance(value, yaml.ScalarNode):
                raise FileError(f"{key.value} must be given once, as text.", line)
            fields[key.value] = " ".join(replace_lone_surrogates(value.value).split()), line
    return fields


def _checked_files(files: dict[str, str]) -> dict[str, str]:
    if len(files) > MAX_FILES:
        raise Invalid("invalid_skill", f"A skill has at most {MAX_FILES} supporting files.")
    checked: dict[str, str] = {}
    for given, text in files.items():
        path = check_skill_path(given)
        if fold(path) in map(fold, checked):
            raise Invalid("invalid_skill_path", f"The path {path!r} is given twice, letter case aside.")
        try:
            checked[path] = _checked(text)
        except FileError as error:
            raise _invalid(path, error) from None
    return dict(sorted(checked.items()))


def _checked(text: str) -> str:
    text = replace_lone_surrogates(text)
    if len(text.encode()) > MAX_FILE_BYTES:
        raise FileError(f"is larger than {MAX_FILE_BYTES // 1024} KiB.")
    return normalise(text)


def _invalid(file: str, error: FileError) -> Invalid:
    place = file if error.line is None else f"{file}, line {error.line}"
    return Invalid("invalid_skill", f"{place}: {error.cause}", file=file, line=error.line)
