import typer

from convolt.cli.commands import app


def test_flags_are_lower_case():
    """Some releases of Typer take a flag's spelling from its metavar, if the two differ only in case."""
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for parameter in command.params for flag in parameter.opts}
    assert "--device" in flags
    assert all(flag == flag.lower() for flag in flags)
