"""A temporary copy of the project, in which the real `./run`, DVC and Quarto are used."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).parents[1]
COPIED_PATHS = (
    ".dvcignore", ".gitattributes", ".gitignore", "_quarto.yml", "dvc.yaml", "matrices.yaml",
    "params.yaml", "run", "analysis", "paper", "stages", "data/.gitignore", "data/published",
    "data/reference", "data/speakers", ".dvc/config", ".dvc/.gitignore",
)  # fmt: skip
GIT_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}


def list_executed_stages(output):
    """Return the definition names of the stages that ran, without `hash_code`."""
    return set(re.findall(r"Running stage '(\w+)@", output))


@dataclass
class Project:
    root: Path

    @classmethod
    def create(cls, root):
        for path in COPIED_PATHS:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            if (ROOT / path).is_dir():
                ignore = shutil.ignore_patterns("__pycache__", "_generated")
                shutil.copytree(ROOT / path, root / path, ignore=ignore)
            else:
                shutil.copyfile(ROOT / path, root / path)
        project = cls(root)
        project.run("git", "init", "--quiet")
        return project

    def create_clone(self, root):
        self.run("git", "clone", "--quiet", ".", str(root))
        return Project(root)

    def build_environment(self, **variables):
        """Tell `./run` that it is already inside its environment."""
        inside = dict.fromkeys(("PHONOPROBE_ENV", "PHONOPROBE_INSIDE"), sys.prefix)
        return os.environ | inside | {"PYTHONPATH": str(self.root / "analysis")} | variables

    def run(self, *command, status=0, **variables):
        """Return the output of `command`, which must exit with `status`."""
        result = subprocess.run(
            command,
            cwd=self.root,
            env=self.build_environment(**variables),
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert result.returncode == status, result.stdout
        assert "Traceback" not in result.stdout, result.stdout
        return result.stdout

    def run_script(self, *arguments, **options):
        return self.run("bash", "run", *arguments, **options)

    def run_repro(self, *arguments, **variables):
        return list_executed_stages(self.run_script("dvc", "repro", *arguments, **variables))

    def commit_all(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message", "Results", **GIT_IDENTITY)

    def restore_outputs(self):
        """Recover from a failed run as docs/pipeline.md describes."""
        self.run("git", "checkout", "HEAD", "--", ".")
        self.run_script("dvc", "checkout", "--force")

    def replace_text(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new, 1))

    @contextmanager
    def edit_params(self):
        yaml = YAML()
        params = yaml.load(self.root / "params.yaml")
        yield params
        yaml.dump(params, self.root / "params.yaml")
