"""The page and the text summaries that a workflow leaves in its folder when it ends."""

from walkaway.common.atomic_file import replace_file
from walkaway.common.control_chars import escape_control_chars
from walkaway.reports.html.page import report_page
from walkaway.reports.html.report_data import ReportData
from walkaway.reports.plain_text import stats_text, table_text
from walkaway.reports.summary import progress_line
from walkaway.reports.usage import formatting
from walkaway.reports.workflow_view import WorkflowView

PAGE_NAME = "report.html"
FINAL_SACCT_TIMEOUT_S = 3.0  # A node is being paid for meanwhile.


def write_final_reports(view: WorkflowView) -> None:
    state = view.state
    status = state.closing or state.finished or ("paused" if state.paused else "running")
    report = ReportData(view, sacct_timeout_s=FINAL_SACCT_TIMEOUT_S)

    def write(name: str, text: str) -> None:
        replace_file(f"{view.layout.root}/{name}", text.encode(errors="replace"))

    write("results.txt", _results_text(report, status))
    write("stats.txt", stats_text(report.kinds, report.nodes))
    write("errors.txt", _errors_text(report))
    write(PAGE_NAME, report_page(report, status))


def _results_text(report: ReportData, status: str) -> str:
    state, rows = report.view.state, report.job_rows()
    headline = escape_control_chars(f"{state.settings.name}: {status}. {progress_line(state)}", one_line=True)
    cost = escape_control_chars(formatting.total_sentences(report.total, report.allocations)[0])
    text = f"{headline}\n{cost}\n\n{table_text(formatting.job_table(rows))}"
    if unlisted := state.total - len(rows):
        text += f"\n{unlisted:,} more jobs are not listed here. `walkaway results` lists them all.\n"
    return text


def _errors_text(report: ReportData) -> str:
    blocks = []
    for group in report.errors:
        title = f"{formatting.error_count(group)} x {group['cause']}"
        heading = (title, formatting.error_location(group), group["sample_log"])
        lines = ["\n  ".join(escape_control_chars(text, one_line=True) for text in heading if text)]
        lines += (f"    {line}" for line in escape_control_chars(group["sample"]).splitlines())
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks) or "No errors.\n"
