"""Report everything that a profile lacks before any long computation starts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from phonoprobe.alignment.corpus_alignment import validate_alignment_requirements
from phonoprobe.alignment.mfa import validate_mfa_installation
from phonoprobe.alignment.textgrid_import import validate_textgrids
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.corpora.labels import relabel_speakers
from phonoprobe.corpora.manifest import Manifest, check_drop_fraction
from phonoprobe.corpora.reader_registry import parse_corpus
from phonoprobe.corpora.recordings import UNUSABLE_RECORDING_HINT, check_recordings
from phonoprobe.corpora.sampling import sample_corpus
from phonoprobe.encoders.checkpoint import Checkpoint, find_checkpoint
from phonoprobe.errors import UserError, format_error_list
from phonoprobe.execution.dask_cluster import get_cluster_type
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.studies.fairness.speaker_groups import assign_groups
from phonoprobe.studies.recognition.group_members import add_intersection_columns


@dataclass
class PreflightResult:
    """The corpora and checkpoints that were inspected, and the errors that they raised."""

    utterances: dict[str, pd.DataFrame] = field(default_factory=dict)
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record a `UserError` and continue, so that all errors are reported together."""
        try:
            yield
        except UserError as error:
            self.errors.append(str(error).replace("\n", "\n    "))

    def raise_if_errors(self) -> None:
        """Raise one `UserError` that lists the recorded errors, if there are any."""
        if errors := list(dict.fromkeys(self.errors)):
            raise UserError(f"Nothing was run, because of this:\n{format_error_list(errors)}")

    def add_corpus(self, name: str, source: Path | Manifest, configuration: Configuration) -> None:
        """Validate the metadata of the corpus `source` and the headers of its recordings."""
        section = configuration.corpora[name]
        with self.collect_errors():
            manifest, errors = parse_corpus(source) if isinstance(source, Path) else (source, [])
            self.errors += errors
            if manifest.utterances.empty:
                return
            if section.sample:
                manifest = sample_corpus(manifest, section.sample, section.labels)
            with self.collect_errors():
                speakers = relabel_speakers(manifest.speakers, section.labels)
                speakers = add_intersection_columns(speakers, section.variables)
                names = set(speakers.speaker)
                assign_groups(speakers, names, section.variables, configuration.groups)
            usable = check_recordings(manifest, decode=False)
            self.utterances[name] = usable.utterances
            self._check_aligner(name, usable, configuration)
            self.errors += validate_textgrids(usable.utterances)
            row_count = len(manifest.utterances)
            check_drop_fraction(
                usable.dropped, row_count, configuration.loss, UNUSABLE_RECORDING_HINT
            )

    def add_training_corpus(self, name: str, path: Path, configuration: Configuration) -> None:
        """Validate its metadata. The real sample depends on the evaluated speakers."""
        with self.collect_errors():
            manifest, errors = parse_corpus(path)
            self.errors += errors
            if not errors:
                if sample := configuration.finetuning.corpora[name].sample:
                    manifest = sample_corpus(manifest, sample, {})
                self._check_aligner(name, manifest, configuration)

    def _check_aligner(self, name: str, manifest: Manifest, configuration: Configuration) -> None:
        settings = configuration.alignment.resolve_for_corpus(name)
        aligner = configuration.run.aligner
        self.errors += validate_alignment_requirements(manifest.utterances, aligner, settings)

    def add_finetuning(self, name: str) -> None:
        """Check that the encoder `name`, already added, can be fine-tuned."""
        from phonoprobe.encoders.base import require_package
        from phonoprobe.finetuning.trainable_families import get_front_end

        with self.collect_errors():
            get_front_end(self.checkpoints[name])
            require_package("speechbrain", self.checkpoints[name])

    def add_encoder(self, name: str, entry: EncoderEntry) -> None:
        """Find the checkpoint of `entry` and its adapter, without downloading its weights."""
        from phonoprobe.encoders.registry import detect_family  # torch is slow to import

        with self.collect_errors():
            checkpoint = find_checkpoint(entry.model, entry.revision)
            detect_family(checkpoint)
            if not self.checkpoints and "slurm" in get_cluster_type().lower():
                _warn_about_cpu_build()
            self.checkpoints[name] = checkpoint


def _warn_about_cpu_build() -> None:
    """Slurm workers request a GPU by default, which a login node's environment may not support."""
    from phonoprobe.encoders.device import get_cpu_build_warning

    if message := get_cpu_build_warning(slurm_requests_gpu=True):
        logging.getLogger(__name__).warning(message)


def inspect_profile(configuration: Configuration, paths: ProfilePaths) -> PreflightResult:
    """Inspect the linked corpora and the encoders of the selected profile.

    An absent corpus is no error if its manifest exists, as after `dvc pull`.
    """
    profile, result = configuration.run, PreflightResult()
    for name in profile.linked_corpora:
        path, is_evaluated = profile.recordings / name, name in profile.corpora
        if path.exists():
            if is_evaluated:
                result.add_corpus(name, path, configuration)
            if name in profile.finetuning.train_on:
                result.add_training_corpus(name, path, configuration)
        elif not ((paths.manifests if is_evaluated else paths.training_manifests) / name).exists():
            section = (configuration if is_evaluated else configuration.finetuning).corpora[name]
            result.errors.append(
                f"{path} is missing. {section.obtain} Put it there, or link to it."
            )
            if profile.aligner == "mfa":
                models = configuration.alignment.resolve_for_corpus(name).mfa
                result.errors += validate_mfa_installation(models)
    for name, entry in profile.encoders.items():
        result.add_encoder(name, entry)
        if checkpoint := result.checkpoints.get(name):
            if name in profile.finetuning.encoders:
                result.add_finetuning(name)
            if Path(entry.model).is_dir() and not entry.revision:
                result.errors.append(
                    f"DVC cannot detect changes to {entry.model}. Pin it in params.yaml: {name}:"
                    f" {{model: {entry.model}, revision: {checkpoint.revision}}}"
                )
    return result
