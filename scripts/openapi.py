"""Write openapi/openapi.json from the application, or check that it is current."""

import argparse
import difflib
import json
import sys
from pathlib import Path

from app.main import openapi_document

DOCUMENT = Path(__file__).resolve().parent.parent / "openapi" / "openapi.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if the file is out of date")
    arguments = parser.parse_args()

    current = json.dumps(openapi_document(), indent=2, ensure_ascii=False) + "\n"
    if not arguments.check:
        DOCUMENT.parent.mkdir(exist_ok=True)
        DOCUMENT.write_text(current, encoding="utf-8", newline="\n")
        return
    stored = DOCUMENT.read_text(encoding="utf-8") if DOCUMENT.exists() else ""
    if stored != current:
        changes = difflib.unified_diff(
            stored.splitlines(), current.splitlines(), "stored", "current", lineterm=""
        )
        print(*list(changes)[:40], sep="\n")
        sys.exit("openapi/openapi.json is out of date: run `make openapi`")


if __name__ == "__main__":
    main()
