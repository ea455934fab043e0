"""`report`: the page and the summaries that a workflow leaves behind."""

import os
from typing import TYPE_CHECKING

import click

from walkaway.cli.commands.accounting import rate_option
from walkaway.cli.lazy import examples
from walkaway.cli.options import output_option
from walkaway.common.control_chars import escape_control_chars
from walkaway.common.errors import InputError

if TYPE_CHECKING:
    from walkaway.reports.usage.report_data import ReportData
    from walkaway.reports.workflow_view import WorkflowView

PAGE_NAME = "report.html"
FINAL_SACCT_TIMEOUT_S = 3.0  # A node is being paid for meanwhile.
SACCT_TIMEOUT_S = 15.0


@click.command(epilog=examples("walkaway report", "walkaway report ~/study.html -o run1 --rate 10"))
@click.argument("path", required=False, type=click.Path(dir_okay=False, allow_dash=True))
@output_option
@rate_option
@click.option("--final", is_flag=True, hidden=True)
def report(path: str | None, output: str, rate: float | None, final: bool) -> None:
    """Write one self-contained HTML page, and print its path.

    PATH is report.html in the workflow's folder by default, and - for stdout. A workflow writes its report by
    itself when it ends.
    """
    from walkaway.reports.workflow_view import read

    view = read(output)
    if final:
        write_final(view)
        return
    from walkaway.reports.files import replace_file
    from walkaway.reports.html.page import report_page
    from walkaway.reports.liveness import workflow_status
    from walkaway.reports.usage.report_data import ReportData

    path = path or os.path.join(output, PAGE_NAME)
    if path != "-" and os.path.exists(path) and not path.lower().endswith((".html", ".htm")):
        raise InputError(f"{path} exists and is not a page. Choose a name that ends with .html.")
    data = ReportData(view, rate=rate, sacct_timeout_s=SACCT_TIMEOUT_S)
    status = workflow_status(view.history)
    page = report_page(data, status)
    if path == "-":
        click.echo(page.encode(errors="replace"), nl=False)
    else:
        replace_file(path, page)
        print(escape_control_chars(path))


def write_final(view: "WorkflowView") -> None:
    """Write results.txt, stats.txt, errors.txt and report.html into the workflow's folder."""
    from walkaway.reports.figures import stats_text
    from walkaway.reports.files import replace_file
    from walkaway.reports.html.page import report_page
    from walkaway.reports.summary import progress_line
    from walkaway.reports.usage.report_data import ReportData

    state, root = view.state, view.layout.root
    status = state.closing or state.finished or ("paused" if state.paused else "running")
    data = ReportData(view, sacct_timeout_s=FINAL_SACCT_TIMEOUT_S)
    headline = escape_control_chars(f"{state.settings.name}: {status}. {progress_line(state)}", one_line=True)
    replace_file(f"{root}/results.txt", f"{headline}\n{_results_text(data)}")
    replace_file(f"{root}/stats.txt", stats_text(data.kinds, data.nodes))
    replace_file(f"{root}/errors.txt", _errors_text(data))
    replace_file(f"{root}/{PAGE_NAME}", report_page(data, status))


def _results_text(data: "ReportData") -> str:
    from walkaway.reports.figures import table_text
    from walkaway.reports.usage.formatting import job_table, total_sentences

    rows = data.job_rows()
    cost = escape_control_chars(total_sentences(data.total, data.allocations)[0])
    unlisted = len(data.view.state.job_states) - len(rows)
    more = f"\n{unlisted:,} more jobs are not listed here. `walkaway results` lists them all.\n"
    return f"{cost}\n\n{table_text(job_table(rows))}{more if unlisted else ''}"


def _errors_text(data: "ReportData") -> str:
    from walkaway.reports.usage.formatting import error_count, error_location

    blocks = []
    for group in data.errors:
        heading = (f"{error_count(group)} x {group['cause']}", error_location(group), group["sample_log"])
        lines = ["\n  ".join(escape_control_chars(text, one_line=True) for text in heading if text)]
        lines += (f"    {line}" for line in escape_control_chars(group["sample"]).splitlines())
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks) or "No errors.\n"
