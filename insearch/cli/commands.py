"""The `insearch` command. Each of its commands imports what it needs when it runs, so that `--help` is quick."""

import click

from insearch.cli import concepts, copies, indexing, papers, people, searching, setup, upkeep


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="insearch")
def app() -> None:
    """Find every shot where an object, a person or a place appears in an archive of video and photos."""


for module in (copies, indexing, papers, searching, setup, upkeep):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            app.add_command(command)
app.add_command(concepts.concept)
app.add_command(people.people)
