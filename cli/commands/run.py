"""`run`."""

import sys
from typing import Any

import click

from walkaway.cli import options as opt
from walkaway.cli.lazy import examples

# GNU parallel's options that we lack, and what to do instead.
_INSTEAD = {
    "-k --keep-order --tag --group --line-buffer --lb -u --ungroup --results --files": "Each job's output is "
    "kept apart. `walkaway logs '*'` prints it all, in the order of the arguments.",
    "--eta --bar --progress": "`walkaway status --watch` shows progress and the time left.",
    "--joblog": "`walkaway results --format csv` lists every job.",
    "--resume --resume-failed --retry-failed": "Use `walkaway resume` or `walkaway resubmit`.",
    "--halt --halt-on-error": "Use --max-failures N.",
    "--jobs -P --max-procs": "Use -j N for each node, or --max-running N for the whole workflow.",
    "-a --arg-file": "Write :::: FILE after the command.",
    "-C --colsep --header --csv": "Use --rows FILE, with a column's name in braces.",
    "--link --xapply": "Write :::+ or ::::+ before the second source.",
    "-X -m -n -N -L --xargs --max-args --max-replace-args --pipe --pipepart --block": "Each job takes one "
    "argument from each source. Split the input into files first.",
    "-S --sshlogin --sshloginfile --slf --transfer --return --trc": "Pass -A and -t for nodes from Slurm.",
    "-q --quote": "Put the whole command in single quotes. Arguments need no quoting.",
    "-I -i --replace --plus --rpl": "The replacement strings are {} {.} {/} {//} {/.} {#} {1} and {1/.}.",
    "--wd --workdir": "Start the command with `cd FOLDER &&`.",
    "--env": "Jobs get all exported variables and functions.",
    "--memfree": "Use --memory SIZE.",
    "--dryrun": "Write --dry-run.",
    "-r --no-run-if-empty --will-cite --no-notice": "It is not needed here.",
    "-d --delimiter --delay --shuf --nice --load --trim -v --verbose": "Leave it out.",
}


class _RunCommand(opt.CommandWithHeadings):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = list(args)
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            for names, advice in _INSTEAD.items():
                if error.option_name in names.split():
                    ctx.fail(f"GNU parallel's {error.option_name} is not supported. {advice}")
            raise
        words = ctx.params.get("words") or ()
        if not ctx.resilient_parsing and "--" not in typed[: len(typed) - len(words)]:
            self._refuse_late_options(ctx, words)
        return rest

    def _refuse_late_options(self, ctx: click.Context, words: tuple[str, ...]) -> None:
        """A --dry-run that was taken for an argument would spend an allocation."""
        ours = {name for each in self.params if isinstance(each, click.Option) for name in each.opts}
        is_past_command = False
        for number, word in enumerate(words):
            if is_past_command and word.partition("=")[0] in ours:
                ctx.fail(
                    f"{word} stands after the command, where it would be given to the jobs. Move it before "
                    "the command. If the jobs should get it, put -- before the command."
                )
            is_past_command = is_past_command or word.startswith(":::") or (number == 0 and " " in word)


@click.command(
    cls=_RunCommand,
    context_settings={"allow_interspersed_args": False},
    epilog=examples(
        "walkaway run --local gzip ::: *.dat",
        "walkaway run -A proj -t 4:00:00 'convert {} small/{/.}.png' ::: photos/*.jpg",
        "walkaway run -A proj -t 4:00:00 'fit {1} --seed {2}' :::: models.txt ::: {1..100}",
        "walkaway run -A proj -t 4:00:00 --rows cases.csv 'simulate {site} {year}'",
        "find . -name '*.dat' -print0 | walkaway run --local -0 gzip",
    ),
)
@click.argument("words", metavar="COMMAND [::: ARG...]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--rows", type=click.Path(), metavar="FILE", help="Make a job for each row of this CSV file.")
@click.option("-0", "--null", is_flag=True, help="Read arguments that end in NUL, as from find -print0.")
@opt.submit_options
def run(
    words: tuple[str, ...],
    rows: str | None,
    null: bool,
    output: str,
    local: bool,
    detach: bool,
    wait: bool,
    dry_run: bool,
    **given: Any,
) -> None:
    """Run a command once for each argument, as GNU parallel does. Options come before the command.

    \b
    Where the arguments come from. Several sources give every combination.
      ::: A B      these words
      :::+ C D     these words, paired with those of the source before
      :::: FILE    the lines of a file; ::::+ pairs them
      (no source)  the lines of standard input

    \b
    Where they go. With none of these in the command, they are appended.
      {}           dir/a.txt     {/}   a.txt     {//}  dir
      {.}          dir/a         {/.}  a         {#}   the job's number
      {1} {2/.}    the same, from one source
      {site}       a column of --rows
    """
    from walkaway.cli.commands.starting import start_workflow
    from walkaway.workflow.read.argument_sources import split_words
    from walkaway.workflow.read.one_liner import one_liner_spec
    from walkaway.workflow.spec.options import Options

    command_words, groups = split_words(words)
    command = " ".join(command_words)
    if not command.strip():
        raise click.UsageError("Give a command. To run a list of commands, use `walkaway submit FILE`.")
    if not groups and rows is None:
        if sys.stdin is None or sys.stdin.isatty():
            raise click.UsageError("Give the arguments after :::, with --rows, or on standard input.")
        groups = [["::::", "-"]]
    start_workflow(
        one_liner_spec(command, groups, rows=rows, null=null),
        Options.of(**given),
        output,
        local=local or None,
        detach=detach,
        wait=wait,
        dry_run=dry_run,
    )
