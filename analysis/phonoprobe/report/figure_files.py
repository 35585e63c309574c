"""Draw the report's figures in parallel, and only those whose data or code changed."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

import cloudpickle
import matplotlib
from matplotlib.figure import Figure

from phonoprobe.execution.executors import hash_library_sources
from phonoprobe.execution.parallel import map_jobs
from phonoprobe.report.style import save_figure

Plotter = Callable[[], Figure]


def write_figures(plotters: Mapping[str, Plotter], directory: Path) -> list[Path]:
    """Make `directory` hold `<name>.svg` for each of `plotters` and no other figure.

    A plotter holds all of its data and reads no file, so its pickle identifies its figure. An
    empty file beside each figure, `<name>.<hash>`, records it. Returns the figures' paths.
    """
    directory.mkdir(exist_ok=True)
    sources = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
    code_hash = hashlib.sha256(f"{matplotlib.__version__} {hash_library_sources()}".encode())
    code_hash.update(sources)
    current_paths, jobs = set[Path](), []
    for name, plot in plotters.items():
        figure_hash = hashlib.sha256(code_hash.digest() + cloudpickle.dumps(plot)).hexdigest()
        paths = directory / f"{name}.svg", directory / f"{name}.{figure_hash[:20]}"
        if all(path.exists() for path in paths):
            current_paths.update(paths)
        else:
            jobs.append((plot, *paths))
    for path in set(directory.iterdir()) - current_paths:
        path.unlink()
    list(map_jobs(_write_figure, jobs, "Drawing figures", "processes"))
    return [directory / f"{name}.svg" for name in plotters]


def _write_figure(job: tuple[Plotter, Path, Path]) -> None:
    plot, path, record_path = job
    save_figure(plot(), path)
    record_path.touch()
