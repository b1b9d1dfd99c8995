"""The real AI SDK in Node, and the guide that is written for it."""

import json
import os
import re
import shutil
import subprocess

from tests.support.process import ROOT
from tests.support.world import ok

MODULES = ROOT / ".tools/frontend/node_modules"
BARE = {"PATH": os.environ["PATH"]}


def code_blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def make_project(folder, version):
    """Make the folder one in which `ai` and `@ai-sdk/react` are those of this major version."""
    assert MODULES.exists(), "`make test-e2e` installs the AI SDK"
    (folder / "node_modules/@ai-sdk").mkdir(parents=True)
    names = {"ai": f"ai-{version}", "@ai-sdk/react": f"ai-{version}-react"}
    for name, installed in (names | {"react": "react", "@types": "@types"}).items():
        (folder / "node_modules" / name).symlink_to(MODULES / installed)
    return folder


class Node(subprocess.Popen):
    """Runs page.mjs, which has any number of tabs."""

    def __init__(self, project):
        script = shutil.copy(ROOT / "tests/system/e2e/frontend/page.mjs", project)
        super().__init__(["node", script], env=BARE, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, command, **given):
        print(json.dumps({"command": command, **given}), file=self.stdin, flush=True)
        line = self.stdout.readline()
        assert line, "Node has ended; its error is in the captured output"
        return json.loads(line)


class Tab:
    """A chat that has just been loaded from its history.

    `messages`, `status`, `error` and `ran`, the tools that `onToolCall` was given, are as of the last wait.
    """

    def __init__(self, node, world, token, id="chat-1", outputs=None):
        self._node, self._world, self._token, self._id, self._outputs = node, world, token, id, outputs
        self.messages = ok(self.fetch("GET", f"/ai-sdk/support/{id}/messages"))
        self.status, self.error, self.ran = "ready", None, []
        api = f"{world.url}/ai-sdk/support"
        self._tab = node.ask(
            "open", api=api, id=id, token=token, outputs=outputs or {}, messages=self.messages
        )

    def fetch(self, method, path, **more):
        return self._world.http.request(
            method, path, headers={"authorization": f"Bearer {self._token}"}, **more
        )

    def sign_in(self, token):
        self._token = token
        self._node.ask("signIn", tab=self._tab, token=token)

    def start(self, method, argument=None):
        """Call a method of the chat, and do not wait for it."""
        self._node.ask("start", tab=self._tab, method=method, argument=argument)

    def wait(self, text=None):
        """Wait until the last message has this text, or else until the chat has nothing more to do."""
        vars(self).update(
            {"error": None} | self._node.ask("shows" if text else "idle", tab=self._tab, text=text)
        )

    def do(self, method, argument=None, *, fails=False):
        self.start(method, argument)
        self.wait()
        assert self.status == ("error" if fails else "ready"), self.error

    def reloaded(self):
        """Return the same chat in a new tab, after the SDK has checked its history."""
        tab = Tab(self._node, self._world, self._token, self._id, self._outputs)
        assert self._node.ask("validate", messages=tab.messages) is None
        return tab
