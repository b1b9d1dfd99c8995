"""Builds the Dockerfile with buildah, which needs no daemon, from this machine's package sources."""

import ast
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
PIP_CONFIG, PIP_CERTIFICATES = "/etc/pip.conf", "/etc/pip.crt"
"""Where the build sees this machine's settings for pip. They are mounts, which leave only empty files."""

_PACKAGES = "base-files,base-passwd,coreutils,dash,login,netbase,passwd,python-is-python3,python3-venv"
_PIP_SETTINGS = ("index-url", "proxy", "trusted-host", "default-timeout", "compile")


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def debian_base(folder):
    """Make an image with Debian's Python, to stand in for the Dockerfile's base. Return its id."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    sources = ("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    mirror, *_ = output(*sources, f"Release: {suite}", "Component: main").split()
    root = folder / "base"
    # Unpacking alone takes a tenth of the time of an installation, and leaves only the accounts to be added.
    output("mmdebstrap", "--quiet", "--variant=extract", f"--include={_PACKAGES}", suite, root, mirror)
    for name in ("passwd", "group"):
        shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
    # A new environment gets today's pip, as on the real base. Debian's takes over twice as long to resolve.
    wheels = root / "usr/share/python-wheels"
    next(wheels.glob("pip-*.whl")).unlink()
    output(sys.executable, "-m", "pip", "download", "--quiet", "--quiet", "--dest", wheels, "pip")
    # mmdebstrap wrote this machine's mirror, name and resolver there.
    shutil.rmtree(root / "etc/apt")
    for name in ("hostname", "resolv.conf"):
        (root / "etc" / name).unlink(missing_ok=True)

    container = output("buildah", "from", "scratch")
    output("buildah", "add", "--quiet", container, root, "/")
    output("buildah", "config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
    return output("buildah", "commit", "--quiet", "--rm", "--format", "docker", container)


def build(base, folder):
    """Build the Dockerfile on `base`, and return the image's id."""
    mounts = [f"--volume={source}:{target}:ro" for target, source in _pip_files(folder).items()]
    # Only Docker's format keeps a HEALTHCHECK.
    options = ("--format=docker", f"--build-arg=BASE={base}", f"--iidfile={folder / 'id'}")
    log = subprocess.run(["buildah", "build", *options, *mounts, ROOT], capture_output=True, text=True)
    if log.returncode:
        sys.exit(f"The image did not build:\n{log.stdout}{log.stderr}")
    return (folder / "id").read_text()


def _pip_files(folder):
    """Return the files that let pip reach this machine's index from inside, by their paths there."""
    listed = (
        line.split("=", 1) for line in output(sys.executable, "-m", "pip", "config", "list").splitlines()
    )
    given = {name: ast.literal_eval(value) for name, value in listed}
    found = {
        name: value
        for section in ("global", "install", ":env:")  # the later one wins
        for name in (*_PIP_SETTINGS, "cert")
        if (value := given.get(f"{section}.{name}"))
    }
    files = {PIP_CONFIG: folder / "pip.conf"}
    if "cert" in found:
        files[PIP_CERTIFICATES], found["cert"] = Path(found["cert"]), PIP_CERTIFICATES
    files[PIP_CONFIG].write_text(
        "[global]\n" + "".join(f"{name} = {' '.join(value.split())}\n" for name, value in found.items())
    )
    return files
