"""`report`: the page and the summaries that a workflow leaves behind."""

import os

import click

from walkaway.cli.lazy import examples
from walkaway.cli.options import output_option, rate_option
from walkaway.common.atomic_file import replace_file
from walkaway.common.control_chars import escape_control_chars
from walkaway.common.errors import InputError
from walkaway.reports.final import PAGE_NAME, write_final_reports
from walkaway.reports.html.page import report_page
from walkaway.reports.html.report_data import ReportData
from walkaway.reports.liveness import workflow_status
from walkaway.reports.workflow_view import read

SACCT_TIMEOUT_S = 15.0


@click.command(epilog=examples("walkaway report", "walkaway report ~/study.html -o run1 --rate 10"))
@click.argument("path", required=False, type=click.Path(dir_okay=False, allow_dash=True))
@output_option
@rate_option
@click.option("--final", is_flag=True, hidden=True)
def report(path: str | None, output: str, rate: float | None, final: bool) -> None:
    """Write one self-contained HTML page, and print its path.

    PATH is report.html in the workflow's folder by default, or FILE.html beside an archive, and - for stdout.
    A workflow writes its report by itself when it ends.
    """

    view = read(output)
    if final:
        write_final_reports(view)
        return
    if not path:
        path = f"{output}.html" if os.path.isfile(output) else os.path.join(output, PAGE_NAME)
    if path != "-" and os.path.exists(path) and not path.lower().endswith((".html", ".htm")):
        raise InputError(f"{path} exists and is not a page. Choose a name that ends with .html.")
    data = ReportData(view, rate=rate, sacct_timeout_s=SACCT_TIMEOUT_S)
    page = report_page(data, workflow_status(view.history)).encode(errors="replace")
    if path == "-":
        click.echo(page, nl=False)
    else:
        replace_file(path, page)
        print(escape_control_chars(path))
