"""The TypeScript in the documentation compiles as it is written."""

import re
import subprocess

import pytest

from tests.support.ai_sdk import BARE, MODULES, code_blocks, make_project

OPTIONS = "--noEmit --strict --skipLibCheck --jsx react-jsx --target es2023 --module preserve --types react"
# The one thing that the guide leaves to the application.
AUTH = "export declare function getToken(): Promise<string>;"
ASSUMED_BY_THE_README = """
import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport } from "ai";
declare const service: string, jwt: string, id: string;
"""


@pytest.mark.parametrize("version", [6, 7])
def test_the_snippets_type_check(version, tmp_path):
    files = {"auth.ts": AUTH}
    for block in code_blocks("docs/guides/chat-backend.md", "ts", "tsx"):
        files[re.match(r"// (\w+\.tsx?)\n", block)[1]] = block  # each begins with its file's name
    files["readme.tsx"] = ASSUMED_BY_THE_README + code_blocks("README.md", "tsx")[0]
    make_project(tmp_path, version)
    for name, code in files.items():
        (tmp_path / name).write_text(code)

    command = [MODULES / ".bin/tsc", *OPTIONS.split(), *files]
    done = subprocess.run(command, cwd=tmp_path, env=BARE, capture_output=True, text=True, check=False)

    assert "useChat(" in files["Chat.tsx"]
    assert done.returncode == 0, done.stdout + done.stderr
