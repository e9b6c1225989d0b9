"""The command that runs suites."""

import pkgutil
import re
from importlib import import_module

import click

from benchmarks import report, suites
from benchmarks.harness import Row, Skipped, Suite

NAMES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def run_suite(name: str, suite: Suite, only: str, ours_only: bool) -> list[Row]:
    """Measure the chosen cases. Each is saved as it ends, so a long suite can run in parts."""
    tuning = suite.measure_ours if ours_only else None
    saved = report.load_record(name)["rows"]
    rows = []
    for title, case in suite.cases.items():
        if not re.search(only, title):
            continue
        row = {"case": title} | (tuning or suite.measure)(case)
        if tuning:
            row = saved.get(title, {}) | row
        else:
            saved[title] = row
            report.save_record(name, {"machine": report.describe_machine(), "rows": saved})
        rows.append(row)
        click.echo("  ".join(map(report.format_cell, suite.present(row).values())), err=True)
    return rows


@click.command()
@click.argument("names", nargs=-1, required=True, type=click.Choice(NAMES))
@click.option("--only", default="", metavar="PATTERN", help="Cases that match this expression.")
@click.option("--ours-only", is_flag=True, help="For tuning: take peers' times from an older run.")
@click.option("--update-docs", is_flag=True, help="Measure nothing; copy saved tables to docs/.")
def main(names: tuple[str, ...], only: str, ours_only: bool, update_docs: bool) -> None:
    """Run benchmark suites. Tables go to stdout, and their figures to out/benchmarks/NAME.json."""
    for name in names:
        try:
            suite = import_module(f"benchmarks.suites.{name}").SUITE
            if update_docs:
                report.update_docs(name, suite)
            elif rows := run_suite(name, suite, only, ours_only):
                click.echo(f"\n## {name}\n\n{report.markdown(suite, rows)}\n")
                if ours_only and suite.measure_ours:
                    click.echo("For tuning only: the peers' times are from an earlier run.")
                click.echo(report.describe_machine())
            else:
                click.echo(f"{name}: no case matches {only!r}", err=True)
        except Skipped as reason:
            click.echo(f"{name} skipped: {reason}", err=True)


if __name__ == "__main__":
    main()
