"""Release 1.0, built from its commit, and virtual environments that hold it."""

import fcntl
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

COMMIT = "35bd3cf"
CHECKOUT = Path(__file__).resolve().parents[3]
CACHE = CHECKOUT / ".release_cache"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(python, command, *arguments):
    run(python, "-m", "pip", command, "--quiet", "--disable-pip-version-check", "--no-deps", *arguments)


def has_commit():
    """A shallow clone does not, and neither does a copy without git."""
    command = ["git", "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return shutil.which("git") and subprocess.run(command, cwd=CHECKOUT, capture_output=True).returncode == 0


class Release:
    """The wheel, and the package that it installs. The first test process to ask builds them for all."""

    def __init__(self):
        folder = CACHE / COMMIT
        CACHE.mkdir(exist_ok=True)
        with open(CACHE / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                self._build(folder)
        (self.wheel,) = folder.glob("*.whl")
        self.package = folder / "installed/walkaway"

    @staticmethod
    def _build(folder):
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            archive, source, built = (Path(scratch, name) for name in ("source.tar", "source", "built"))
            source.mkdir()
            run("git", "archive", "--output", archive, COMMIT, cwd=CHECKOUT)
            run("tar", "-xf", archive, "-C", source)
            pip(sys.executable, "wheel", "--wheel-dir", built, source)
            pip(sys.executable, "install", "--target", built / "installed", *built.glob("*.whl"))
            built.rename(folder)  # Last, so that an interrupted build is not taken for a whole one.


class Environment:
    """A virtual environment with a walkaway of its own. It borrows pip and all dependencies from ours."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.python = str(folder / "bin/python")
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
        self.package = packages / "walkaway"

    def check_origin(self):
        """If another walkaway came first, the tests would pass without ever running 1.0."""
        found = run(self.python, "-P", "-c", "import walkaway; print(*walkaway.__path__, end='')")
        assert found == str(self.package), "another walkaway is imported instead; unset PYTHONPATH"


class LinkedEnvironment(Environment):
    """Its walkaway is a symbolic link, so installing and upgrading cost nothing."""

    def __init__(self, folder, release):
        super().__init__(folder)
        self.package.symlink_to(release.package)
        self.check_origin()

    def upgrade(self):
        link = self.package.with_name("next")
        link.symlink_to(CHECKOUT / "src/walkaway")
        link.replace(self.package)


class PipEnvironment(Environment):
    """Its walkaway is installed and upgraded by pip, as a user's is."""

    def __init__(self, folder, release):
        super().__init__(folder)
        pip(self.python, "install", "--ignore-installed", release.wheel)
        self.check_origin()

    def upgrade(self):
        # pip builds inside the source folder, where it would leave files and reuse stale ones.
        source = self.folder / "source"
        ignored = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(CHECKOUT / "src", source / "src", ignore=ignored)
        for pattern in ("pyproject.toml", "README.md", "LICENSE*"):
            for path in CHECKOUT.glob(pattern):
                shutil.copy(path, source)
        pip(self.python, "install", source)
