"""`python -m sopd_cli` is the `sopd` command."""

from sopd_cli.cli import main

if __name__ == "__main__":
    main(prog_name="sopd")
