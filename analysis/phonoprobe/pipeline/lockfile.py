"""Check files against the checksums that dvc.lock records."""

from pathlib import Path

from phonoprobe.errors import UserError, format_error_list
from phonoprobe.pipeline.stage_graph import StageGraph, compute_checksum, list_files


def _get_recorded_outputs(graph: StageGraph, *directories: Path) -> dict[Path, str]:
    return {
        path: checksum
        for stage in graph.stages
        for path, checksum in graph.get_recorded_checksums(stage).items()
        if any(map(path.is_relative_to, directories))
    }


def check_results(graph: StageGraph, results_directory: Path) -> None:
    """Raise `UserError` unless `results_directory` has exactly the recorded tables."""
    if not (recorded := _get_recorded_outputs(graph, results_directory)):
        name = results_directory.name
        raise UserError(f"dvc.lock records no results for {name!r}. Run ./run reproduce {name}.")
    errors = [
        f"{path} {'has changed' if path.exists() else 'is missing'}"
        for path, checksum in recorded.items()
        if compute_checksum(path) != checksum
    ]
    errors += [
        f"{file} was written by no stage"
        for file in list_files(results_directory)
        if not any(map(file.is_relative_to, recorded))
    ]
    if errors:
        raise UserError(
            "These tables do not match dvc.lock, so no report is rendered. Restore them (git"
            f" checkout -- {results_directory}, or ./run pull), or rerun the profile:\n"
            + format_error_list(errors)
        )


def _list_altered_paths(recorded: dict[Path, str]) -> list[Path]:
    """List the paths that exist and whose checksum differs from the one in `recorded`."""
    return [p for p, md5 in recorded.items() if p.exists() and compute_checksum(p) != md5]


def list_altered_scores(graph: StageGraph, directory: Path) -> list[Path]:
    """List the durable outputs in `directory` that exist and differ from their record."""
    scores = {
        path: checksum
        for path, checksum in _get_recorded_outputs(graph, directory).items()
        if path in graph.producers and path in graph.producers[path].durable_outputs
    }
    return _list_altered_paths(scores)


def check_outputs(graph: StageGraph, directories: list[Path]) -> None:
    """Raise `UserError` if an output that exists in `directories` differs from its record.

    DVC verifies the files that it pulls, but not a directory's file list, nor its own cache.
    """
    if corrupt := _list_altered_paths(_get_recorded_outputs(graph, *directories)):
        raise UserError(
            "These do not match dvc.lock, so they or their copies in the store are corrupt. Delete"
            " them, and pull or compute them again as docs/pipeline.md describes:\n"
            + format_error_list([str(path) for path in corrupt])
        )
