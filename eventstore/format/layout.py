"""Where everything lives in an output folder. Numbered subfolders keep every folder small."""

from typing import Literal

CONTROL = "control"
COMMITS_PER_FOLDER = 256
COMMITS_PER_RUNNER_PAGE = 1000
RUNNER_PAGES_KEPT = 10  # No submitter looks for a new runner on an older page.
NAMES_PER_FOLDER = 1000

Channel = Literal["out", "err"]


def runner_page(runner: str) -> str:
    """A runner's id starts with its page, which comes from the control position at which it joined."""
    return runner.partition("-")[0]


class Layout:
    def __init__(self, root: str, records: str | None = None) -> None:
        """`records` holds events/ and jobs/. Only the view of a damaged folder has them elsewhere."""
        self.root = root
        self.records = records or root
        self.events = f"{self.records}/events"
        self.runners = f"{self.events}/runners"
        self.packs = f"{self.events}/packs"
        self.query_cache = f"{self.events}/query-cache"
        self.jobs = f"{self.records}/jobs"
        self.logs = f"{root}/logs"
        self.values = f"{root}/values"
        self.scripts = f"{root}/scripts"
        self.slurm = f"{root}/slurm"
        self.job_outputs = f"{root}/job-outputs"
        self.environment = f"{root}/environment"
        self.queue_cache = f"{root}/queue-cache.json"

    def stream(self, name: str) -> str:
        if name == CONTROL:
            return f"{self.events}/{CONTROL}"
        return f"{self.runners}/{runner_page(name)}/{name}"

    def runner_logs(self, runner: str) -> str:
        return f"{self.logs}/{runner_page(runner)}/{runner}"

    def runner_log(self, runner: str) -> str:
        return f"{self.runner_logs(runner)}/runner.log"

    def job_log(self, runner: str, folder: int, job: int, attempt: int, channel: Channel) -> str:
        return f"{self.runner_logs(runner)}/{folder}/{job}.{attempt}.{channel}"

    def runner_values(self, runner: str) -> str:
        return f"{self.values}/{runner_page(runner)}/{runner}"

    def hook_log(self, hook: str, run: int, channel: Channel) -> str:
        return f"{self.logs}/hooks/{run}.{hook}.{channel}"

    def allocation_logs(self, number: int) -> str:
        return f"{self.slurm}/{number // NAMES_PER_FOLDER}"
