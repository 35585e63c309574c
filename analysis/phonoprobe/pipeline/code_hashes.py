"""Hash the code that a script can run: the syntax trees of its import closure."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parents[2]
# These modules affect no result. Their imports are not followed either.
EXCLUDED_MODULES = (
    "phonoprobe.execution",
    "phonoprobe.errors",
    "phonoprobe.pipeline.paths",
    "phonoprobe.pipeline.stage",
)
STATEMENT_FIELDS = ("body", "orelse", "handlers", "finalbody", "cases")


def find_module_path(module: str) -> Path | None:
    """Return the source file of the library module or package `module`, if there is one."""
    base = SOURCE_DIRECTORY.joinpath(*module.split("."))
    paths = (base.with_suffix(".py"), base / "__init__.py")
    return next(filter(Path.is_file, paths), None)


def _iter_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its nested statements. Unlike `ast.walk`, it skips the expressions."""
    yield node
    for block in STATEMENT_FIELDS:
        for child in getattr(node, block, ()):
            yield from _iter_statements(child)


@cache
def _parse_source(source: bytes) -> ast.Module:
    """Parse `source` and remove its docstrings. The parser drops comments and formatting."""
    tree = ast.parse(source)
    for node in _iter_statements(tree):
        scopes = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
        if isinstance(node, scopes) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


@cache
def _hash_source(source: bytes) -> str:
    # Unlike `ast.dump`, `ast.unparse` does not depend on the node fields of a Python version.
    return hashlib.sha256(ast.unparse(_parse_source(source)).encode()).hexdigest()


@cache
def list_imported_modules(source: bytes) -> list[str]:
    """List the library modules that `source` imports, including imports inside functions."""
    names: list[str] = []
    for node in _iter_statements(_parse_source(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            submodules = (f"{node.module}.{alias.name}" for alias in node.names)
            names += [name if find_module_path(name) else node.module for name in submodules]
    return [name for name in dict.fromkeys(names) if name.partition(".")[0] == "phonoprobe"]


def _iter_enclosing_packages(module: str) -> Iterator[str]:
    """Yield the subpackages whose `__init__.py` runs when `module` is imported."""
    while "." in (module := module.rpartition(".")[0]):
        yield module


def find_import_closure(modules: Iterable[str]) -> dict[str, bytes]:
    """Return the source of `modules` and of all that they import, except `EXCLUDED_MODULES`."""
    sources: dict[str, bytes] = {}
    pending = list(modules)
    while pending:
        module = pending.pop()
        is_excluded = any(f"{module}.".startswith(f"{name}.") for name in EXCLUDED_MODULES)
        if not is_excluded and module not in sources and (path := find_module_path(module)):
            sources[module] = path.read_bytes()
            pending += [*list_imported_modules(sources[module]), *_iter_enclosing_packages(module)]
    return sources


def compute_code_hash(*module_names: str, script: bytes = b"") -> str:
    """Hash the import closure of `module_names` and of the source code `script`."""
    sources = find_import_closure([*module_names, *list_imported_modules(script)]) | {"": script}
    hashes = [(module, _hash_source(source)) for module, source in sorted(sources.items())]
    return hashlib.sha256(repr(hashes).encode()).hexdigest()[:20]


def build_code_hash_files(script_directory: Path) -> dict[str, str]:
    """Return the content of the hash file of each script in `script_directory`, by file name."""
    return {
        script.stem: compute_code_hash(script=script.read_bytes()) + "\n"
        for script in sorted(script_directory.glob("*.py"))
        if script.stem not in ("draw", "hash_code")
    }
