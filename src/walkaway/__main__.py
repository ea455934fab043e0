"""The `walkaway` command, and `python -m walkaway`."""

import sys


def main() -> None:
    try:
        from walkaway.cli.main import main as run_command

        run_command()
    except KeyboardInterrupt:  # Before a command has begun. Later, the command says what became of it.
        sys.exit("\nInterrupted. Nothing was changed.")


if __name__ == "__main__":
    main()
