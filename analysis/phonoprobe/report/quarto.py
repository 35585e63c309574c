"""Run Quarto on a project whose sections and figures are already written."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from phonoprobe.errors import UserError
from phonoprobe.execution.parallel import map_jobs

GENERATED_DIRECTORY = Path("paper/_generated")
DOCUMENT_PATHS = {"html": Path("report/paper/index.html"), "typst": Path("report/paper/index.pdf")}
MAX_ERROR_LENGTH = 2000  # characters kept from the end of Quarto's stderr


def render_documents(project_directory: Path) -> list[Path]:
    """Render `paper/` of `project_directory`, and return the paths of the HTML and the PDF.

    Raises:
        UserError: If Quarto fails.
    """
    job = partial(_render_format, project_directory)
    return list(map_jobs(job, list(DOCUMENT_PATHS), "Rendering the report"))


def _render_format(project_directory: Path, format_name: str) -> Path:
    """Render one format in a copy of the sources: concurrent renders cannot share a directory."""
    lines = (project_directory / "_quarto.yml").read_text("utf-8").splitlines(keepends=True)
    destination = project_directory / DOCUMENT_PATHS[format_name]
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(project_directory / "paper", Path(name, "paper"))
        config = "".join(line for line in lines if "pre-render:" not in line)
        Path(name, "_quarto.yml").write_text(config, "utf-8")
        if error := _run_quarto(Path(name), "--to", format_name):
            raise UserError(f"The tables are written, but the report failed: {error}")
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(name / DOCUMENT_PATHS[format_name], destination)
    return destination


def find_quarto_error() -> str | None:
    """Return the reason why Quarto cannot render, or None if it can.

    Renders a one-word document to both formats: `quarto --version` succeeds even if Deno, Pandoc,
    Sass or Typst is missing, as in a conda environment that is on the PATH but not activated.
    """
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "check.qmd").write_text("Check\n")
        return _run_quarto(Path(directory), "check.qmd", "--to", "typst,html")


def _run_quarto(directory: Path, *arguments: str) -> str | None:
    """Run `quarto render` in `directory`. Return an error message, or None on success."""
    if not (quarto := shutil.which("quarto")):
        return "`quarto` is not on the PATH"
    command = [str(Path(quarto).absolute()), "render", *arguments]
    try:
        result = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
    except OSError as error:
        return f"{quarto} cannot be executed: {error}"
    if result.returncode == 0:
        return None
    stderr = result.stderr[-MAX_ERROR_LENGTH:].strip()
    return f"`{quarto} render` exited with status {result.returncode}:\n{stderr}"
