"""The layout of `--help`: commands by job, options by subject, and an example for each command."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperGroup

_NAME_COLUMN = 11


class CommandWithExample(TyperCommand):
    """A command whose help gives its example first, and then its options by subject. `epilog` holds the example."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Example"):
            _write_example(formatter, self.epilog)
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                plain_heading = f"{parameter.param_type_name.capitalize()}s"
                sections[getattr(parameter, "rich_help_panel", None) or plain_heading].append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=26)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Writes nothing, since the example stands above the options."""


class CommandsByJob(TyperGroup):
    """The program's help, which lists the commands under their jobs. `rich_help_panel` holds a command's job."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        jobs = defaultdict(list)
        for name in self.list_commands(ctx):
            command = self.get_command(ctx, name)
            jobs[getattr(command, "rich_help_panel", None)].append(command)
        for job, commands in jobs.items():
            with formatter.section(job):
                for command in commands:
                    _write_entry(formatter, command)


def _write_entry(formatter: Any, command: Any) -> None:
    formatter.write_dl([(command.name.ljust(_NAME_COLUMN - 2), command.help)])
    formatter.write(" " * _NAME_COLUMN)
    _write_example(formatter, command.epilog)


def _write_example(formatter: Any, example: str | None) -> None:
    # Not wrapped, so that it can be copied.
    formatter.write(f"{' ' * formatter.current_indent}$ {example}\n")
