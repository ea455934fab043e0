"""The report, and the page of `stats collect`. Tables are plain HTML; only the charts need the script."""

import time
from collections.abc import Mapping, Sequence

from walkaway.common.units import counted
from walkaway.reports.html import charts
from walkaway.reports.html.markup import Markup, document, join, table, tag
from walkaway.reports.html.report_data import ReportData
from walkaway.reports.usage import formatting
from walkaway.reports.usage.formatting import duration, format_cell, number
from walkaway.reports.usage.series import Series
from walkaway.reports.usage.stats import FAILURE_OUTCOMES, Row

ROWS_MAX = 100
ERRORS_MAX = 50
SAMPLE_CHARS_MAX = 4000

_ZOOM_HINT = "Drag across a chart to zoom in; double-click to zoom out."


def report_page(report: ReportData, status: str) -> str:
    totals, name = report.totals, report.view.state.settings.name
    timeline = charts.timeline(totals)
    body = join(
        (
            _header(report, status),
            _timeline(report, timeline["note"]),
            _errors(report.errors),
            _use(report.kinds),
            _resources(report),
            _cost(report),
            tag(
                "footer",
                f"Written by walkaway at {_format_time(time.time())}, from {report.view.layout.root}",
            ),
        )
    )
    data = {
        "start": totals.start,
        "range": (charts.first_shown_s(totals), totals.end - totals.start),
        "timeline": timeline if totals.runners else None,
        "plots": charts.workflow_plots(totals),
    }
    return document(f"{name}: {status}", body, data)


def collection_page(collected: Mapping[str, Series]) -> str:
    from walkaway.machine.processes import host_name
    from walkaway.reports.usage.collect import MACHINE, summary_rows

    rows = list(summary_rows(collected))
    times = [moment for series in collected.values() for moment in series.times] or [time.time()]
    start, seconds = min(times), max(times) - min(times)
    title = f"Resource use on {host_name()}"
    body = join(
        (
            tag(
                "header", tag("h1", title), tag("p.quiet", f"{_format_time(start)}, for {duration(seconds)}")
            ),
            _section("Over time", tag("p.quiet", _ZOOM_HINT), _reset_button(), tag("div", id="plots")),
            _section("Summary", table(*formatting.metric_table(rows, "subject"))),
        )
    )
    plots = charts.collection_plots(collected, MACHINE, start)
    return document(title, body, {"start": start, "range": (0, seconds), "timeline": None, "plots": plots})


def _format_time(epoch_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(epoch_s))


def _section(title: str, *parts: str) -> Markup:
    return tag("section", tag("h2", title), *parts, id=title.split()[0].lower())


def _reset_button() -> Markup:
    return tag("button", "Show all the time", id="reset", hidden="")


def _more(count: int, shown: int, command: str) -> str:
    return tag("p.quiet", f"{count - shown:,} more: ", tag("code", command)) if count > shown else ""


def _header(report: ReportData, status: str) -> Markup:
    state, totals, total = report.view.state, report.totals, report.total
    counts = state.job_counts()
    jobs = counts.pop("total")
    order = sorted(counts, key=lambda name: name != "succeeded")
    present = [(name, counts[name]) for name in order if counts[name]]
    failures = sum(report.outcomes[outcome] for outcome in FAILURE_OUTCOMES)
    killed = sum(runner.killed for runner in totals.runners.values())
    charge = "" if total["charge"] is None else f"a charge of {number(total['charge'])}"
    tiles = [
        (duration(round(totals.end - totals.start, 1)), "elapsed", f"from {_format_time(totals.start)}"),
        (f"{totals.picker.count:,}", "attempts", f"{failures:,} failed or lost" if failures else ""),
        (f"{len(report.nodes):,}", "nodes", f"{counted(killed, 'runner')} killed" if killed else ""),
        (
            number(total["node_hours"]),
            "node-hours",
            charge or f"in {counted(total['allocations'], 'allocation')}",
        ),
    ]
    if total["idle_share"] is not None:
        tiles.append((formatting.percent(total["idle_share"]), "idle", "of the slots"))
    return tag(
        "header",
        tag("h1", state.settings.name, tag(f"span.badge.{status}", status)),
        tag("p.notice", f"Paused ({state.paused.cause}). {state.paused.detail}") if state.paused else "",
        tag("div.states", *(tag(f"i.{name}", style=f"flex-grow:{count}") for name, count in present)),
        tag(
            "p.legend",
            tag("b", counted(jobs, "job")),
            *(tag("span", tag(f"i.{name}"), f"{count:,} {name}") for name, count in present),
        ),
        tag(
            "div.tiles",
            *(tag("div", tag("b", value), f" {label}", tag("small", aside)) for value, label, aside in tiles),
        ),
    )


def _timeline(report: ReportData, note: str) -> Markup:
    if not report.totals.runners:
        return _section("Timeline", tag("p.quiet", "No runner has started yet."))
    toggles = [
        tag("button.toggle", tag(f"i.{outcome}"), f"{count:,} {outcome.replace('_', ' ')}", value=outcome)
        for outcome, count in report.outcomes.most_common()
    ]
    marks = [tag("span", tag("b.lease", "◆"), " took the lease")]
    if any(runner.killed for runner in report.totals.runners.values()):
        marks.append(tag("span", tag("b.kill", "✕"), " runner killed"))
    search = Markup('<input id="search" type="search" placeholder="Find a job" aria-label="Find a job">')
    return _section(
        "Timeline",
        tag(
            "div.legend",
            *toggles,
            *marks,
            tag("span.tools", tag("output", id="found"), _reset_button(), search),
        ),
        tag("noscript", "The charts need JavaScript."),
        tag("div", tag("canvas", id="lanes", role="img"), id="lanes-box"),
        tag("canvas", id="axis"),
        tag("p.quiet", f"{note} {_ZOOM_HINT}"),
    )


def _errors(groups: Sequence[Row]) -> Markup:
    items = [_error(group, unfolded=index == 0) for index, group in enumerate(groups[:ERRORS_MAX])]
    more = _more(len(groups), ERRORS_MAX, "walkaway errors")
    return _section("Errors", *items or [tag("p.quiet", "None.")], more)


def _error(group: Row, *, unfolded: bool) -> Markup:
    return tag(
        "details",
        tag("summary", tag("b.count", formatting.error_count(group)), group["cause"]),
        tag("p.quiet", formatting.error_location(group)),
        tag("pre", group["sample"][-SAMPLE_CHARS_MAX:]) if group["sample"] else "",
        **({"open": ""} if unfolded else {}),
    )


def _gauge(column: str, used: float | None, asked: float | None) -> Markup:
    if used is None:
        return tag("span.quiet", f"asked for {format_cell(column, asked)}" if asked else "not measured")
    if not asked:
        return join([format_cell(column, used)])
    fill = tag("i.over" if used > asked * 1.15 else "i", style=f"width:{min(used / asked, 1):.0%}")
    return join(
        (
            format_cell(column, used),
            tag("span.quiet", f" of {format_cell(column, asked)}"),
            tag("div.gauge", fill),
        )
    )


def _use(kinds: Sequence[Row]) -> Markup:
    if not kinds:
        return Markup()
    rows = (
        (
            formatting.kind_label(row),
            f"{row['attempts']:,}",
            _gauge("cpus", row["cpus_used"] and round(row["cpus_used"], 2), row["cpus"]),
            _gauge("bytes", row["max_rss_bytes"], row["memory_bytes"]),
            _gauge("seconds", row["p95_seconds"], row["estimate_seconds"]),
            join((tag("code", formatting.suggestion(row)), tag("small", row["note"]))),
            format_cell("slots", row["suggested_slots"]),
        )
        for row in kinds[:ROWS_MAX]
    )
    titles = ("kind", "attempts", "CPUs, mean", "memory, peak", "time, p95", "suggested", "slots")
    numeric = (False, True, False, False, False, False, True)
    more = _more(len(kinds), ROWS_MAX, "walkaway stats")
    return _section("Use against request", table(titles, rows, numeric), more)


def _resources(report: ReportData) -> Markup:
    if not report.nodes:
        return Markup()
    nodes = report.nodes
    if len(nodes) > ROWS_MAX:
        nodes = sorted(nodes, key=lambda row: -row["failed"])[:ROWS_MAX]
    periodic = report.view.state.settings.monitoring.mode == "periodic"
    hint = ("To plot each node and job over time, submit with ", tag("code", "--monitor periodic"), ".")
    return _section(
        "Resources",
        tag("div", id="plots"),
        "" if periodic else tag("p.quiet", *hint),
        table(*formatting.node_table(nodes)),
        _more(len(report.nodes), ROWS_MAX, "walkaway stats --by node"),
    )


def _cost(report: ReportData) -> Markup:
    ran = [row for row in report.allocations if row["node_hours"] != 0]
    if not ran:
        return Markup()
    shares = report.shares if len(report.shares) > 1 else []
    return _section(
        "Cost",
        tag("p", " ".join(formatting.total_sentences(report.total, report.allocations))),
        table(*formatting.allocation_table(ran[:ROWS_MAX])),
        _more(len(ran), ROWS_MAX, "walkaway accounting"),
        tag("h3", "Estimated share of each kind") if shares else "",
        table(*formatting.share_table(shares[:ROWS_MAX], "kind")) if shares else "",
        _more(len(shares), ROWS_MAX, "walkaway accounting --by kind"),
    )
