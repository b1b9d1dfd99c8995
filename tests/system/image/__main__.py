"""Builds the image in a temporary store, and then runs its tests where there is only loopback."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.system.image.build import build, debian_base

# The image listens on every address at a fixed port, so it gets a network of its own.
ISOLATED = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.system.image", description=__doc__)
    parser.add_argument("--base", help="the image to build on (default: one made from Debian's packages)")
    arguments, for_pytest = parser.parse_known_args()
    needed = ["buildah", "ip", *([] if arguments.base else ["mmdebstrap"])]
    if os.geteuid() != 0 or not all(map(shutil.which, needed)):
        sys.exit(f"Run this as root, with these programs on PATH: {', '.join(needed)}.")

    with tempfile.TemporaryDirectory(prefix="warmprefix-image-") as name:
        folder = Path(name)
        folder.chmod(0o755)  # apt downloads as another user
        storage = folder / "storage.conf"
        storage.write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{name}/store"\nrunroot = "{name}/run"\n')
        os.environ.update(CONTAINERS_STORAGE_CONF=str(storage), BUILDAH_ISOLATION="chroot", TMPDIR=name)

        image = build(arguments.base or debian_base(folder), folder)
        print(f"Built the image on {arguments.base or 'a base made with mmdebstrap'}.", flush=True)
        pytest = (sys.executable, "-m", "pytest", Path(__file__).parent, *for_pytest)
        return subprocess.run([*ISOLATED, *pytest], env=os.environ | {"TEST_IMAGE": image}).returncode


if __name__ == "__main__":
    sys.exit(main())
