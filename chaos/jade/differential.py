"""Runs seeded random configs through JADE and through walkaway, and compares all that their users can see.

python -m chaos.jade.differential [--seeds 100] [--first 1] [--jade-venv DIR]
"""

import argparse
import contextlib
import csv
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from chaos.jade.configs import Case, write_case
from chaos.jade.tools import WALKAWAY, add_venv_option, install_jade, jade_environment
from chaos.testbed.own_home import use_temporary_home
from walkaway.jade import ResultsSummary, create_config_from_file

RUN_TIMEOUT_S = 600
TOOLS = ("jade", "walkaway")

_SETTINGS = (
    "config hpc -a project -p short -w 1:30:00 -m 80GB --tmp 1TB",
    "config hpc -t local -c hpc_local.json",
    "config submitter-params -t -q 4 -n 3 -m cpu -m process -r 5",
    "config submitter-params -l -c submitter_params.toml",
    "config create commands.txt -m 5 -A",
    "config assign-blocked-by config.json 1 0 -o config_blocked.json",
    "config filter config.json 0 -o config_filtered.json",
    "config add-submission submitter_params.json default config_blocked.json",
    "pipeline create -f config.json -f config_blocked.json",
)
_MONITORED = "submit-jobs config.json -l -p 1 -r 1 -m cpu -m memory -m disk -m network -m process"


class Check:
    def __init__(self, programs: Path, root: Path) -> None:
        self.programs, self.root = programs, root
        self._servers: dict[int, subprocess.Popen[str]] = {}
        self.problems: list[str] = []
        self.tallies: list[Counter[str]] = []
        self.written: list[Path] = []  # By walkaway, for JADE to read.

    def run(self, tool: str, folder: Path, words: Sequence[str]) -> int:
        env = jade_environment(self.programs, folder) | {"CUDA_VISIBLE_DEVICES": "0,1"}
        if tool == "jade":
            request = json.dumps([str(folder), words, env, str(folder / "terminal.log")])
            server = self._own_jade()
            assert server.stdin and server.stdout
            print(request, file=server.stdin, flush=True)
            return int(server.stdout.readline())
        with open(folder / "terminal.log", "a") as log:
            return subprocess.run(
                [*WALKAWAY, *words],
                cwd=folder,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=RUN_TIMEOUT_S,
                start_new_session=True,
            ).returncode

    def _own_jade(self) -> subprocess.Popen[str]:
        """One for each thread. It ends with us, when its input closes."""
        thread = threading.get_ident()
        if thread not in self._servers:
            self._servers[thread] = subprocess.Popen(
                [self.programs / "python", "-P", Path(__file__).with_name("forked_jade.py")],
                env=os.environ | jade_environment(self.programs, self.root),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
                text=True,
            )
        return self._servers[thread]

    def compare_seed(self, seed: int) -> None:
        seen = {}
        for tool in TOOLS:
            folder = self.root / str(seed) / tool
            folder.mkdir(parents=True)
            case = write_case(seed, folder)
            code = self.run(tool, folder, ["submit-jobs", case.config, "-o", case.output, *case.flags])
            seen[tool] = {"exit code": code} | (_observe(folder, case) if code == 0 else {})
        theirs, ours = seen["jade"], seen["walkaway"]
        differing = [key for key in theirs | ours if theirs.get(key) != ours.get(key)]
        self.problems += (
            f"seed {seed}, {key}:\n  JADE {theirs.get(key)}\n  ours {ours.get(key)}" for key in differing
        )
        tally = Counter(
            {"configs": 1, "equal": int(not differing), "refused by JADE": theirs["exit code"] != 0}
        )
        tally.update(theirs.get("summary", {}))
        self.tallies.append(tally)
        if ours["exit code"] == 0:
            self.written += [folder / case.output / name for name in ("config.json", "results.json")]
        print(f"seed {seed}: {'differs in ' + ', '.join(differing) if differing else 'equal'}", flush=True)

    def compare_statistics(self) -> None:
        """The values differ from run to run, so this compares the files' shapes."""
        shapes = {}
        for tool in TOOLS:
            folder = self.root / "statistics" / tool
            folder.mkdir(parents=True)
            (folder / "commands.txt").write_text("sleep 6\n")
            for line in ("config create commands.txt", _MONITORED):
                self.run(tool, folder, line.split())
            read = self.read_with_jade(sorted((folder / "output/events").glob("*.parquet")))
            summary = json.loads((folder / "output/stats_summary.json").read_text())
            shapes[tool] = {Path(path).name: shape for path, shape in read.items()}
            shapes[tool] |= {item["type"]: [item["batch"], sorted(item["average"])] for item in summary}
        equal = shapes["jade"] == shapes["walkaway"] and bool(shapes["jade"])
        print(f"statistics: {'equal' if equal else 'differ'}", flush=True)
        if not equal:
            self.problems.append(f"statistics:\n  JADE {shapes['jade']}\n  ours {shapes['walkaway']}")

    def have_jade_load(self) -> None:
        folder = self.root / "settings"
        folder.mkdir()
        (folder / "commands.txt").write_text("echo one\necho two\n")
        for line in _SETTINGS:
            if self.run("walkaway", folder, line.split()):
                self.problems.append(f"`{line}` failed")
        self.written += [path for path in folder.iterdir() if path.suffix in (".json", ".toml")]
        for path, theirs in self.read_with_jade(self.written).items():
            if theirs != (ours := _read_with_walkaway(Path(path))):
                self.problems.append(f"{path}:\n  JADE reads {theirs}\n  we read {ours}")

    def read_with_jade(self, paths: list[Path]) -> dict[str, Any]:
        printed = subprocess.check_output(
            [self.programs / "python", "-P", Path(__file__).with_name("read_with_jade.py")],
            input=json.dumps(list(map(str, paths))),
            env=os.environ | jade_environment(self.programs, self.root),
            text=True,
        )
        found: dict[str, Any] = json.loads(printed.splitlines()[-1])
        return found


def _read_with_walkaway(path: Path) -> Any:
    if path.name.startswith("config"):
        return [[job.name, job.command] for job in create_config_from_file(path).iter_jobs()]
    if path.name == "results.json":
        return sorted(list(result[:3]) for result in ResultsSummary(path.parent).list_results())
    return True


def _observe(folder: Path, case: Case) -> dict[str, Any]:
    output, hooks = folder / case.output, folder / "hooks.log"
    results = json.loads((output / "results.json").read_text())
    config = json.loads((output / "config.json").read_text())
    for job in config["jobs"]:
        job["blocked_by"] = sorted(map(str, job["blocked_by"]))
    with open(output / "processed_results.csv", newline="") as file:
        header, *rows = csv.reader(file)
    seen = {
        "keys": [list(results), list(results["results"][0]), header],
        "summary": results["results_summary"],
        "results": sorted(
            (r["name"], r["return_code"], r["status"], r["hpc_job_id"]) for r in results["results"]
        ),
        "missing": results["missing_jobs"],
        "csv": sorted((*row[:3], row[5]) for row in rows),
        "stdio": {path.name: path.read_text() for path in (output / "job-stdio").iterdir()},
        "hooks": hooks.read_text() if hooks.exists() else None,
        "config copy": config,
        "groups": json.loads((output / "submitter_groups.json").read_text()),
        "reports": [name for name in ("results.txt", "errors.txt", "results.db") if (output / name).exists()],
    }
    if case.reports:
        with contextlib.closing(sqlite3.connect(output / "results.db")) as database:
            seen["database"] = sorted(database.execute("select name, return_code, status from result"))
    return seen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=100, help="How many configs.")
    parser.add_argument("--first", type=int, default=1, help="The first seed.")
    parser.add_argument("--workers", type=int, default=2)
    add_venv_option(parser)
    options = parser.parse_args()
    began_s = time.monotonic()
    check = Check(install_jade(options.jade_venv), Path(tempfile.mkdtemp(prefix="walkaway-differential-")))
    print(f"Working in {check.root}", flush=True)
    with ThreadPoolExecutor(options.workers) as pool:
        statistics = pool.submit(check.compare_statistics)
        list(pool.map(check.compare_seed, range(options.first, options.first + options.seeds)))
    statistics.result()
    check.have_jade_load()
    print(*check.problems, sep="\n")
    print(", ".join(f"{name}: {count}" for name, count in sum(check.tallies, Counter[str]()).items()))
    print(f"Our files read by JADE: {len(check.written)}. Problems: {len(check.problems)}.")
    print(f"It took {time.monotonic() - began_s:.0f} s.")
    if not check.problems:
        shutil.rmtree(check.root)
    return int(bool(check.problems))


if __name__ == "__main__":
    use_temporary_home()
    raise SystemExit(main())
