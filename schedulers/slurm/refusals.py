"""What it means when sbatch gives no job id."""

import os
import re

from walkaway.schedulers.base import Refusal
from walkaway.schedulers.slurm.commands import NOT_STARTED, CommandResult

# The controller's own verdict. Other lines may be a site's banner, and can say anything.
_VERDICT = re.compile(r"(?:Batch job submission failed|allocation failure): (.*)")
_OWN_ERROR = re.compile(r"^\S*sbatch: (?:error|fatal|unrecognized|invalid|option)\b.*", re.MULTILINE)

# With a full controller, sbatch says one of these and then tries for two minutes, during which we could do
# nothing else. So it is stopped there, and our own back-off takes over.
RETRYING = re.compile(r"(?:sleeping and|temporarily disabled,) retrying")

# The request may have arrived, and only the answer been lost.
_LOST = re.compile(
    r"timed out|zero bytes|(send|receive|shutdown) failure|connection reset|broken pipe"
    r"|unexpected message|insane message|transport endpoint|missing socket|quiesce timeout|socket error"
    r"|file descriptor|would block|rejected by handler|is shutting down",
    re.IGNORECASE,
)
_PASSING = re.compile(
    r"unable to contact|connection (failure|refused)|inactive or drain|temporarily|try again|standby mode"
    r"|nodes are busy|node not available|rate limit|authentication|credential|munge|i/o error"
    r"|submissions disabled|unable to (establish|resolve)|could not establish|not available now"
    r"|maxjobcount|currently unavailable|not usable now|maintenance reservation|partition in down state",
    re.IGNORECASE,
)
_FORBIDDING = re.compile(
    r"not (allowed|permitted|supported)|may not|disabled|forbidden|prohibited|denied|invalid", re.IGNORECASE
)
_ARRAYS = re.compile(r"\barrays?\b", re.IGNORECASE)
_SUBMIT_LIMIT = re.compile(r"(?:Assoc|QOS)\w*Submit\w*|MaxSubmitJobs\w*")
_OTHER_LIMIT = re.compile(r"\b(?:Assoc|QOS)(?:Max|Min|Grp)\w+|\bMax\w+PerAccount")


def classify(answer: CommandResult, *, array: bool) -> Refusal:
    message = answer.words
    if answer.code is None and RETRYING.search(answer.err):
        return Refusal("passing", message)  # If a last try did queue it after all, it is adopted.
    if answer.code is None or answer.code <= 0:
        return Refusal("unknown", message)
    if answer.code == os.EX_TEMPFAIL and answer.err.startswith("cannot run"):
        return Refusal("passing", message)
    if answer.code == NOT_STARTED:
        mend = "Where compute nodes may not call sbatch, submit with --chain N."
        return Refusal("permanent", f"{message}\n{mend}")

    said = f"{answer.err}\n{answer.out}"
    own_errors = "\n".join(_OWN_ERROR.findall(said))
    verdict = "\n".join(_VERDICT.findall(said)) or own_errors
    if not verdict:
        # A site's wrapper failed in words of its own, perhaps after it had called the real sbatch.
        if not _FORBIDDING.search(said) or re.search(r"^\d+(;|$)", answer.out, re.MULTILINE):
            return Refusal("unknown", message)
        verdict = said
    if _LOST.search(verdict):
        return Refusal("unknown", message)
    # Slurm has one text for a full queue and for too large a job. The line before it tells them apart.
    if _SUBMIT_LIMIT.search(own_errors) or ("job submit limit" in verdict and not _OTHER_LIMIT.search(said)):
        return Refusal("limit", message)
    if _PASSING.search(verdict):
        return Refusal("passing", message)
    if array and _ARRAYS.search(f"{verdict}\n{own_errors}"):
        return Refusal("arrays", message)
    return Refusal("permanent", message)
