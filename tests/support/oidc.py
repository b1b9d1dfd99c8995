"""A real OpenID Connect server on loopback: oauth2-mock-server, which `make test-e2e` installs."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.issuer import AUDIENCE, users_table
from tests.support.process import ROOT

_PACKAGE = ROOT / ".tools/frontend/node_modules/oauth2-mock-server/dist/index.mjs"


class OidcServer:
    """Use it in a `with` block."""

    def __enter__(self):
        command = [shutil.which("node"), Path(__file__).with_suffix(".mjs"), _PACKAGE.as_uri()]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}
        )
        self.rotate()
        self.start()
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def start(self):
        """Listen, on the same port as before."""
        self.url = self._ask("start")

    def stop(self):
        self._ask("stop")

    def rotate(self, algorithm="RS256"):
        """Publish another key, and sign with it from now on."""
        self._ask("rotate", algorithm)

    def token(self, sub="ann", **claims):
        return self._ask("token", {"sub": sub, "aud": AUDIENCE} | claims)

    def users_table(self, **settings):
        return users_table(self.url, **settings)

    def _ask(self, command, argument=None):
        print(json.dumps([command, argument]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())
