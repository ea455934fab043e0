"""Slurm as a back end. A runner or `status` needs few of its parts, so each is imported when it is used."""

import os
from collections.abc import Collection, Mapping

from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import NodeEnvironment, Order, Scheduler
from walkaway.schedulers.slurm.capabilities import CAPABILITIES
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import Group, Settings


class SlurmBackend:
    capabilities = CAPABILITIES

    def scheduler(self, layout: Layout, workflow: str, cluster: str | None = None) -> Scheduler:
        from walkaway.schedulers.slurm.scheduler import SlurmScheduler

        return SlurmScheduler(layout, workflow, cluster=cluster)

    def workflows_in(self, layout: Layout) -> list[str]:
        from walkaway.schedulers.slurm.scheduler import SlurmScheduler

        return SlurmScheduler(layout, "").workflows_here()

    def node(self, order: Order, environ: Mapping[str, str]) -> NodeEnvironment:
        from walkaway.schedulers.slurm.node import identify

        return identify(order, environ)

    def preflight(
        self,
        order: Order,
        settings: Settings,
        needs: Collection[Needs],
        cwd: str,
        *,
        check: bool,
        submitted: bool,
    ) -> tuple[Group, list[str]]:
        from walkaway.schedulers.slurm.survey import survey_group

        return survey_group(order, needs, cwd, check=check, submitted=submitted)

    def save_environment(self, layout: Layout, environ: Mapping[str, str]) -> None:
        from walkaway.schedulers.slurm.saved_environment import save_environment

        save_environment(layout, environ)

    refresh_environment = save_environment

    def render(self, orders: list[Order]) -> str:
        from walkaway.schedulers.slurm.script import render
        from walkaway.schedulers.slurm.site_config import knows_oom_kill_step

        is_known = knows_oom_kill_step(os.environ)
        scripts = [
            f"\n# Group {order.group_name!r}\n"
            + render(order, Layout(order.output), knows_oom_kill_step=is_known)
            for order in orders
        ]
        return "".join(scripts) + "\n# The standby is the same, with --dependency=afterany:JOBID.\n"

    def output_path(self, layout: Layout, number: int, scheduler_id: str) -> str:
        from walkaway.schedulers.slurm.script import output_path

        return output_path(layout, number, scheduler_id)

    def explain(self, reason: str) -> str | None:
        from walkaway.schedulers.slurm.reasons import meaning

        return meaning(reason)

    def option_at_fault(self, message: str) -> tuple[str, str] | None:
        from walkaway.schedulers.slurm.reasons import option_at_fault

        return option_at_fault(message)
