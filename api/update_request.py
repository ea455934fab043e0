"""Sends an update, and works it out anew if another change has come between."""

import os

from walkaway.api.moved_folder import refuse_if_moved
from walkaway.api.sender import RequestSender
from walkaway.api.update import Update, plan_update
from walkaway.api.update_checks import refuse_array_script
from walkaway.common.errors import InputError
from walkaway.eventstore.format import events as ev
from walkaway.reports.origin import read_origin
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.planning.requests import UPDATE_OVERTAKEN
from walkaway.workflow.read.files import read_workflow
from walkaway.workflow.spec.spec import WorkflowSpec

UPDATE_TRIES = 5  # An update is worked out anew if an `add` comes between its look and its request.


def send_update(
    sender: RequestSender, spec: WorkflowSpec | None, *, dry_run: bool, refresh_env: bool
) -> Update:
    for tries_left in reversed(range(UPDATE_TRIES)):
        view = sender.read()
        if (view.state.requests or not view.state.batches) and not dry_run:
            # A command was cut short, perhaps this very one. Its change comes first.
            refuse_if_moved(sender.store, view.state)
            sender.wait_until_applied(next(reversed(view.state.requests)), refusal_ok=True)
            view = sender.read()
        if not view.state.batches:
            raise InputError("The workflow's submit was cut short. Run `walkaway resume` first.")
        refuse_if_moved(sender.store, view.state)
        at_rest = view.state.finished is not None
        update = plan_update(view, spec or _last_file(view), refresh_env=refresh_env)
        if dry_run or (at_rest and not update.has_effect and not update.origin_changed):
            break
        if not update.has_effect and not update.origin_changed:
            # An empty change, which revives a stalled workflow.
            sender.send(ev.SetRequested(update.request.id, update.request.seen))
            break
        for name, data in update.files.items():
            sender.store.put_job_file(name, data)
        if refresh_env:
            view.backend.refresh_environment(view.layout, os.environ)
        try:
            sender.send(update.request, update.features)
            break
        except InputError as error:
            if not tries_left or UPDATE_OVERTAKEN not in str(error):
                raise
    sender.warn(update.warnings)
    return update


def _last_file(view: WorkflowView) -> WorkflowSpec:
    origin = read_origin(view)
    refuse_array_script(origin)
    file = origin.file
    if file is None:
        raise InputError(
            "The workflow has no record of a file that it came from. Name one: `walkaway update FILE`."
        )
    return read_workflow(file.path, local=view.state.local)
