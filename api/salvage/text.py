"""What `salvage` tells the user."""

from collections.abc import Iterator
from itertools import islice

from walkaway.api.salvage.rebuild import Rebuilt
from walkaway.api.salvage.verdicts import DEFINITION_LOST, IN_DOUBT
from walkaway.common.ranges import Ranges, count_ids, ids_in
from walkaway.common.units import counted
from walkaway.reports.summary import output_flag, progress_line
from walkaway.reports.why.advice import and_more

NAMES_SHOWN = 10


def describe_salvage(rebuilt: Rebuilt, new: str) -> Iterator[str]:
    files, flag, held_back = rebuilt.files, output_flag(new), rebuilt.verdicts.held_back

    def named(jobs: Ranges) -> str:
        names = [files.definitions.catalog.name_of(job) for job in islice(ids_in(jobs), NAMES_SHOWN)]
        return ", ".join(names) + and_more(count_ids(jobs) - len(names))

    yield "This damage was found:" if rebuilt.damage else "No damage was found."
    yield from (f"  {line}" for line in rebuilt.damage)
    if files.recompiled:
        yield f"The lost job definitions were made again from {files.recompiled}, and are the same as before."
    yield f"Wrote {new}, which is paused. It has {progress_line(rebuilt.state)}."
    if again := rebuilt.verdicts.run_again:
        yield f"{counted(count_ids(again), 'job')} may have begun, and will run again: {named(again)}."
    else:
        yield "No job that is known to have begun will run again."
    for reason, jobs in held_back.items():
        yield f"Held back and marked as failed: {named(jobs)}. For each, {reason}."
    if IN_DOUBT in held_back:
        yield f"Look at what those jobs did, and run the ones you want with `walkaway resubmit JOB{flag}`."
    yield from _warnings(rebuilt)
    if files.lost or DEFINITION_LOST in held_back:
        yield (
            f"To bring the lost jobs back, run `walkaway update FILE{flag}`. "
            "If any came from `walkaway add`, add those again."
        )
    elif not rebuilt.evidence.has_settings:
        yield (
            f"First restore the settings with `walkaway update FILE{flag}`. "
            "That runs the `setup` hook again, but no finished job."
        )
    yield f"To carry on, run `walkaway resume{flag}`. Do not resume the old folder as well."


def _warnings(rebuilt: Rebuilt) -> Iterator[str]:
    evidence, lost = rebuilt.evidence, rebuilt.files.lost
    if not evidence.has_settings:
        yield (
            "Warning: the workflow's settings are lost, with its hooks and variables. Its jobs now start in "
            f"{evidence.state.settings.cwd}, which `walkaway set --relocate=FOLDER` changes."
        )
    if evidence.may_miss_a_change:
        unknown = rebuilt.files.unknown_batches()
        trace = f" No event that is left names jobs/{', jobs/'.join(unknown)}." if unknown else ""
        yield f"Warning: an `add`, `update` or other change may be lost. If so, make it again.{trace}"
    attempts = ((job, evidence.jobs.attempt(job, 1)) for job in ids_in(lost))
    once = [job for job, each in attempts if each and each.assigned and not each.assigned.needs.rerun]
    if once:
        numbers = ", ".join(str(job + 1) for job in once[:NAMES_SHOWN]) + and_more(len(once) - NAMES_SHOWN)
        yield (
            "Warning: some jobs with rerun = false may have run, and their names are lost. Counting from 1 "
            f"in the order of submission, they are {numbers}. `update` would run them again, so first take "
            "them out of your file."
        )
