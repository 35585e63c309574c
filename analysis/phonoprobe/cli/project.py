"""The commands of `./run` that work on a checkout's pipeline."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from phonoprobe.config.profile import Pair
from phonoprobe.errors import UserError, exit_on_user_error, format_error_list
from phonoprobe.execution.executors import reduce_garbage_collection
from phonoprobe.pipeline.lockfile import check_outputs, check_results
from phonoprobe.pipeline.matrices import (
    get_active_profile_name,
    write_matrices,
)
from phonoprobe.pipeline.paths import RESULTS_DIRECTORY
from phonoprobe.pipeline.repository import find_store_error, open_repository, select_profile
from phonoprobe.pipeline.reproduction import ProfileState, Reproduction, Start
from phonoprobe.pipeline.stage import read_profile
from phonoprobe.report.quarto import GENERATED_DIRECTORY, render_documents

PASS_THROUGH = {"ignore_unknown_options": True, "help_option_names": []}
ProfileName = Annotated[
    str, typer.Argument(metavar="[PROFILE]", help="By default, `run` in params.yaml.")
]
Arguments = Annotated[list[str] | None, typer.Argument()]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _read_state(name: str) -> ProfileState:
    return ProfileState(read_profile(name or get_active_profile_name()))


@app.command("reproduce")
def reproduce_profile(
    name: ProfileName = "",
    pair_names: Annotated[
        list[str] | None,
        typer.Option("--pair", metavar="CORPUS-ENCODER", help="Only this pair. Repeatable."),
    ] = None,
    start: Annotated[
        Start | None, typer.Option("--from", help="Rebuild from here, even what is current.")
    ] = None,
    discard: Annotated[
        bool,
        typer.Option(
            "--discard-embeddings", help="Delete each pair's embeddings once it is scored."
        ),
    ] = False,
) -> None:
    """Compute the pairs that are missing or stale, rebuild the tables, and render the report."""
    from phonoprobe.pipeline.configuration import read_configuration

    state = _read_state(name)
    profile, pairs = state.profile, state.select_pairs(pair_names or [])
    read_configuration(profile.name)
    state.include_listings()
    with open_repository(profile) as repository:

        def run_stage(stage_name: str) -> None:
            write_matrices(profile)  # another command may have selected its own profile meanwhile
            repository.reproduce(stage_name, single_item=True, force=True)

        repository.reproduce("hash_code")
        reproduction = Reproduction(state, run_stage, start)
        if start != "scores":
            cache_directory = Path(repository.cache.local_cache_dir) if discard else None
            reproduction.update_pairs(pairs, cache_directory)
            if not pair_names:
                reproduction.update_corpora()
        states = state.get_pair_states()
        if pending := [f"{p.name} ({s})" for p, s in states.items() if s != "current"]:
            message = f"The tables were not rebuilt. They need:\n{format_error_list(pending)}"
            if start == "scores":
                raise UserError(message)
            print(message)
        else:
            reproduction.update_tables()
    if (state.paths.results / "summary.csv").exists():
        _render_report(profile.name)


@app.command("status")
def print_status(name: ProfileName = "") -> None:
    """List each pair as current, stale or missing. Exit with status 1 unless all are current."""
    state = _read_state(name)
    state.include_listings()
    states = state.get_pair_states()
    pending = [pair for pair in states if states[pair] != "current"]
    costs, total_cost = _estimate_costs(state, pending) if pending else ({}, "")
    width = max(len(pair.name) for pair in states)
    for pair, pair_state in states.items():
        print(f"{pair.name:{width}}  {pair_state:7}  {costs.get(pair, '')}".rstrip())
    table_state = state.get_state(state.table_stages)
    if table_state == "missing" and (state.paths.results / "summary.csv").exists():
        table_state = "stale"
    counts = ", ".join(f"{count} {label}" for label, count in Counter(states.values()).items())
    print(f"\nPairs: {counts}. Tables: {table_state}. {total_cost}".rstrip())
    if pending or table_state != "current":
        print(f"To update them: ./run reproduce {state.profile.name} [--pair NAME]")
        raise typer.Exit(1)


def _estimate_costs(state: ProfileState, pairs: list[Pair]) -> tuple[dict[Pair, str], str]:
    """Return the formatted cost of each of `pairs` from audio, and a sentence on their total."""
    from phonoprobe.pipeline.configuration import read_configuration
    from phonoprobe.pipeline.preflight.cost import estimate_pair_costs, format_total_cost
    from phonoprobe.pipeline.preflight.readiness import inspect_profile

    configuration = read_configuration(state.profile.name)
    preflight = inspect_profile(configuration, state.paths)
    costs = estimate_pair_costs(configuration, preflight, state.paths, pairs)
    labels = {pair: f"about {costs[pair]}" if pair in costs else "size unknown" for pair in pairs}
    return labels, format_total_cost(costs)


@app.command("report")
def report_profile(name: ProfileName = "") -> None:
    """Render the result tables that dvc.lock records, without running any stage."""
    state = _read_state(name)
    check_results(state.graph, state.paths.results)
    _render_report(state.profile.name)


@app.command("render", hidden=True)
def _render_report(name: ProfileName = "") -> None:
    """Do what `quarto render` does, with the formats in parallel."""
    from phonoprobe.report.build import write_sections  # imports Matplotlib

    print("Rendering the report", file=sys.stderr)
    results = RESULTS_DIRECTORY / (name or get_active_profile_name())
    write_sections(results, GENERATED_DIRECTORY)
    html, pdf = render_documents(Path.cwd())
    print(f"\nThe report:\n  {html}\n  {pdf}")


def _split_profile(arguments: list[str] | None) -> tuple[ProfileState, list[str]]:
    """Take the profile from the start of `arguments`, if they name one."""
    from phonoprobe.config.params import read_params

    arguments = list(arguments or ())
    has_profile = arguments and arguments[0] in read_params("profiles", dict)
    return _read_state(arguments.pop(0) if has_profile else ""), arguments


def _list_stored_directories(state: ProfileState) -> list[Path]:
    paths = state.paths
    return [paths.data] if state.profile.public else [paths.data, paths.results]


def _call_dvc(state: ProfileState, *arguments: str) -> None:
    with select_profile(state.profile):
        if exit_status := subprocess.call(["dvc", *arguments]):
            raise typer.Exit(exit_status)


@app.command("pull", context_settings=PASS_THROUGH)
def pull_outputs(arguments: Arguments = None) -> None:
    """Run `dvc pull`, and check the outputs against dvc.lock."""
    state, arguments = _split_profile(arguments)
    with open_repository(state.profile) as repository:
        store_error = find_store_error(repository)
    if not store_error or any(option.startswith(("-r", "--remote")) for option in arguments):
        _call_dvc(state, "pull", *arguments)
        return check_outputs(state.graph, _list_stored_directories(state))
    name, pair_states = state.profile.name, list(state.get_pair_states().values())
    scored_count = len(pair_states) - pair_states.count("missing")
    has_tables = (state.paths.results / "summary.csv").exists()
    print(
        f"{store_error} Nothing was pulled.\n\n"
        f"This clone has the scores of {scored_count} of the {len(pair_states)} pairs of {name},"
        f" and {'its' if has_tables else 'no'} result tables."
    )
    if has_tables:
        print(f"  ./run report {name}    renders the tables")
    if scored_count == len(pair_states):
        print(f"  ./run reproduce {name} --from scores    rebuilds them from the scores")
    print(
        "\nEmbeddings, checkpoints, generated speech and the scores of private profiles need a"
        " store, or a rebuild.\n"
        "  ./run dvc remote modify --local store url DIRECTORY_OR_URL    points at a store\n"
        f"  ./run reproduce {name} --from audio [--pair NAME]    rebuilds them"
    )
    raise typer.Exit(1)


@app.command("push", context_settings=PASS_THROUGH)
def push_outputs(arguments: Arguments = None) -> None:
    """Check the outputs against dvc.lock, and run `dvc push`."""
    state, arguments = _split_profile(arguments)
    check_outputs(state.graph, _list_stored_directories(state))
    _call_dvc(state, "push", *arguments)


@app.command("dvc", context_settings=PASS_THROUGH)
def run_dvc(arguments: Arguments = None) -> None:
    """Run any DVC command, after regenerating the files that derive from params.yaml."""
    with select_profile(read_profile(get_active_profile_name())):
        os.execvp("dvc", ["dvc", *(arguments or ())])


if __name__ == "__main__":
    reduce_garbage_collection()
    with exit_on_user_error():
        app(prog_name="./run")
