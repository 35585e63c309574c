"""`run_audit`: validate the inputs, run the steps in order, and write the output directory."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from phonoprobe.alignment.aligner_settings import Aligner
from phonoprobe.api.corpus import read_corpus
from phonoprobe.api.group_diagnosis import GroupDiagnosis
from phonoprobe.audit import steps
from phonoprobe.audit.request import (
    PROFILE_NAME,
    AuditRequest,
    find_hypothesis_columns,
    resolve_baseline,
    resolve_encoders,
    shorten_checkpoint_paths,
)
from phonoprobe.audit.workspace import (
    has_current_dvc_embeddings,
    hash_arguments,
    hash_corpus,
    lock_workspace,
    run_cached_step,
)
from phonoprobe.config.params import PROJECT_DIRECTORY
from phonoprobe.corpora.labels import relabel_speakers
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.corpora.reader_registry import detect_layout, parse_corpus
from phonoprobe.errors import UserError
from phonoprobe.io.output_directory import OutputDirectory
from phonoprobe.io.tables import read_csv
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.pipeline.preflight.readiness import PreflightResult
from phonoprobe.report import quarto
from phonoprobe.report.overview.scorecard import Scorecard, plot_scorecard
from phonoprobe.report.style import assign_line_styles
from phonoprobe.studies.fairness.speaker_groups import assign_groups
from phonoprobe.studies.fingerprint.probe_targets import build_corpus_targets
from phonoprobe.studies.recognition.group_members import add_intersection_columns
from phonoprobe.studies.recognition.system_comparison import find_regressions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from phonoprobe.encoders.custom import CustomEncoder


logger = logging.getLogger(__name__)

WORK_DIRECTORY_NAME = "phonoprobe-work"
PRIVATE_DIRECTORY_NAME = "private"
REPORT_NAMES = ("report.html", "report.pdf")
STEP_DESCRIPTIONS = {
    "build_manifest": "Reading the corpus",
    "align_phones": "Matching {recordings} to their transcripts",
    "group_speakers": "Sorting the speakers into groups",
    "measure_controls": "Checking the quality of {recordings}",
    "measure_acoustics": "Measuring pitch and loudness in {recordings}",
    "score_baselines": "Measuring what the audio shows without a model",
    "embed_phones": "Running {encoder} on {recordings}",
    "probe_fairness": "Testing how well {encoder} separates each group's speech sounds",
    "measure_knn": "Testing how consistently {encoder} represents each speaker's sounds",
    "probe_fingerprint": "Finding what each layer of {encoder} contains",
}
QUARTO_WARNING = (
    "The report needs Quarto, but %s\nEverything else is written. Install Quarto (quarto.org, or"
    " `conda install -c conda-forge quarto`) and run the same command; no result is recomputed."
)


@dataclass(frozen=True)
class AuditResult(GroupDiagnosis):
    """The result of `run_audit`. `plot()` shows the diagnosis of every encoder and group.

    Attributes:
        summary: The content of summary.csv: a row per encoder, variable and group.
        settings: The error rate and margins of the decision rule.
        findings: The scorecard, as Markdown.
        output_directory: The absolute path of the directory with the tables, figures and report.
        verdict: The scorecard's first sentence, as plain text.
        comparison: The content of comparison.csv. It is empty without a baseline.
        regressions: The rows of `comparison` that exceed `max_regression`.
        max_regression: The gate's threshold in points, or None if there is no gate.
    """

    findings: str
    output_directory: Path
    verdict: str
    comparison: pd.DataFrame
    regressions: pd.DataFrame
    max_regression: float | None

    @property
    def passed(self) -> bool:
        """Whether no group regressed by more than `max_regression`."""
        return self.regressions.empty

    def plot(self) -> "Figure":
        """Plot each encoder's diagnoses or, if there are none, the word error rates by group."""
        rows = self.summary.dropna(subset="wer").copy()
        if rows.empty or self.summary.best_layer.notna().any():
            return super().plot()
        styles = assign_line_styles(rows.encoder)
        colors = {name: style["color"] for name, style in styles.items()}
        return plot_scorecard(rows.assign(label=rows.variable + ": " + rows.group), "wer", colors)

    def to_json(self) -> str:
        """Return what `phonoprobe audit --json` prints. A missing number is null."""
        tables = {
            name: json.loads(getattr(self, name).to_json(orient="records"))
            for name in ("regressions", "comparison", "summary")
        }
        gate = {"passed": self.passed, "max_regression": self.max_regression}
        return json.dumps({"verdict": self.verdict} | gate | tables, indent=2)


def run_audit(
    corpus: str | Path | Manifest,
    encoders: "str | Path | CustomEncoder | Iterable[str | Path | CustomEncoder] | None",
    by: str | Iterable[str] | None,
    output_directory: str | Path,
    *,
    hypotheses: str | Iterable[str] = (),
    baseline: str | Path | None = None,
    max_regression: float | None = None,
    columns: Mapping[str, str] | None = None,
    tiers: Mapping[str, str] | None = None,
    reference: Mapping[str, str] | None = None,
    probes: str | Iterable[str] = (),
    aligner: Aligner = "pocketsphinx",
    params: str | Path | None = None,
    on_findings: Callable[[str], object] | None = None,
) -> AuditResult:
    """Audit encoders and recognizers by speaker group, and write tables, figures and a report.

    Each step is cached, so a repeated call computes only what is new or has changed.

    Args:
        corpus: The path of a corpus, or the result of `read_corpus`. Only a path selects the
            default variables and exclusions of a known corpus.
        encoders: Model hub names, checkpoint directories or `CustomEncoder`s. It may be empty or
            None if there are `hypotheses`; no audio or model is then read.
        by: The speaker columns, or intersections such as "gender+age", whose groups are compared.
            None selects the standard variables of a known corpus, or else every column with at
            most 30 values that do not identify speakers.
        output_directory: The directory of the results and the cache. Files that phonoprobe did not
            write, and edited results, are never overwritten.
        hypotheses: The corpus table's columns that contain a recognizer's transcripts.
        baseline: The encoder or hypothesis column that the other systems are compared with.
        max_regression: The increase in a group's word error rate over `baseline`, in percentage
            points, above which the result's `passed` is false if the interval excludes zero.
        columns: The table's header for each standard column, as in `read_corpus`.
        tiers: The TextGrid tier of each role, as in `read_corpus`.
        reference: The reference group of each column in `by`; by default the largest.
        probes: Columns to add to the fingerprint's probe targets.
        aligner: "pocketsphinx" or "mfa", for utterances without a TextGrid.
        params: A YAML file that overrides keys of params.yaml, with the corpus's in `corpora.own`.
        on_findings: Called with the scorecard, as Markdown, before the report is rendered.

    Raises:
        UserError: If an input is invalid. The message lists every error, before any work is done.
    """
    if not isinstance(corpus, str | Path | Manifest):
        raise UserError(f"corpus must be a path or a Manifest, not {type(corpus).__name__}.")
    source = corpus if isinstance(corpus, Manifest) else Path(corpus).absolute()
    directory = Path(output_directory).absolute()
    work_directory, preflight = directory / WORK_DIRECTORY_NAME, PreflightResult()
    entries, custom_encoders = resolve_encoders(encoders, preflight)
    names = [hypotheses] if isinstance(hypotheses, str) else list(dict.fromkeys(hypotheses or ()))
    if not (entries or names):
        raise UserError("encoders is empty. Specify at least one --encoder or --hypothesis.")
    # A separate root keeps the alignments and groups of an earlier audit of encoders out of reach.
    paths = ProfilePaths(
        work_directory if entries else work_directory / "transcripts", PROFILE_NAME
    )
    labels = [entry.label for entry in entries.values()]
    encoder_names = shorten_checkpoint_paths(labels, names)
    is_validated, baseline_label = False, None
    with preflight.collect_errors():
        if shared := {*labels} & {*names}:
            raise UserError(f"{min(shared)!r} names an encoder and a column. Rename the column.")
        if probes and not entries:
            raise UserError("--probe needs an --encoder, whose embeddings it probes.")
        systems = {label: encoder_names.get(label, label) for label in [*labels, *names]}
        baseline_label = resolve_baseline(baseline, max_regression, systems)
    with preflight.collect_errors():
        request = AuditRequest(entries, by, reference or {}, probes, aligner, params)
        layout, name, manifest = "table", "corpus", source
        if isinstance(source, Path):
            layout, name = detect_layout(source, columns)[0], source.stem
            manifest, errors = parse_corpus(source, columns, tiers, needs_audio=bool(entries))
            preflight.errors += errors
            if not entries:
                source = manifest
            elif (columns or tiers) and not errors:
                source = manifest = read_corpus(source, columns=columns, tiers=tiers)
        assert isinstance(manifest, Manifest)
        hypothesis_columns = find_hypothesis_columns(manifest, names)
        speakers = manifest.speakers.drop(columns=[*hypothesis_columns.values()], errors="ignore")
        configuration = request.build_configuration(layout, name, speakers)
        ((corpus_name, section),) = configuration.corpora.items()
        corpus_hash = hash_corpus(manifest, reads_files=bool(entries))
        # Inputs that an earlier call validated are not validated again, which would import torch.
        marker_path = work_directory / "validated" / hash_arguments(configuration, corpus_hash)
        if not (is_validated := marker_path.exists()) and entries:
            preflight.add_corpus(corpus_name, source, configuration)
            build_corpus_targets(manifest, section.labels, section.accents, section.probes)
        elif not entries:
            speakers = relabel_speakers(speakers, section.labels)
            speakers = add_intersection_columns(speakers, section.variables)
            assign_groups(speakers, [], section.variables, configuration.groups)
    has_report = is_validated and (directory / REPORT_NAMES[0]).exists()
    with ThreadPoolExecutor(1) as executor:  # Quarto runs while torch is imported
        is_skipped = has_report or preflight.errors
        quarto_check = None if is_skipped else executor.submit(quarto.find_quarto_error)
        for key, entry in entries.items():
            if not (is_validated or key in custom_encoders):
                preflight.add_encoder(key, entry)
    preflight.raise_if_errors()

    file_names = ["summary.csv", *REPORT_NAMES, *(["comparison.csv"] if baseline_label else [])]
    output = OutputDirectory(directory, file_names)
    output.register_subdirectory(WORK_DIRECTORY_NAME)
    with lock_workspace(work_directory):
        if quarto_error := quarto_check and quarto_check.result():
            logger.warning(QUARTO_WARNING, quarto_error)
        if entries and not is_validated:
            _log_cost_estimate(configuration, preflight, paths)
        outputs_hash = _run_steps(configuration, paths, source, corpus_hash, custom_encoders)
        inputs = configuration, hypothesis_columns, baseline_label
        run_cached_step(
            steps.tabulate_results, paths.results, *inputs,
            description="Comparing the groups", hash_only=outputs_hash, paths=paths,
        )  # fmt: skip
        redacted = run_cached_step(
            steps.redact_results, work_directory / "redacted",
            paths.results, configuration, encoder_names, hash_only=outputs_hash, paths=paths,
        )  # fmt: skip
        marker_path.parent.mkdir(exist_ok=True)
        marker_path.touch()
        _copy_tables(redacted, output)
        scorecard = Scorecard(redacted / PROFILE_NAME)
        findings = scorecard.format_terminal_markdown()
        if on_findings:
            on_findings(findings)
        _write_report(
            redacted / PROFILE_NAME, work_directory / "rendered", output, not quarto_error
        )
    comparison = read_csv(directory / "comparison.csv") if baseline_label else pd.DataFrame()
    return AuditResult(
        summary=read_csv(directory / "summary.csv"),
        settings=configuration.diagnosis,
        findings=findings,
        output_directory=directory,
        verdict=re.sub(r"\\(.)", r"\1", scorecard.format_verdict()),
        comparison=comparison,
        regressions=(
            comparison[:0]
            if max_regression is None
            else find_regressions(comparison, max_regression)
        ),
        max_regression=max_regression,
    )


def _log_cost_estimate(
    configuration: Configuration, preflight: PreflightResult, paths: ProfilePaths
) -> None:
    """Log the time and disk space for the checkpoints that have no embeddings yet."""
    from phonoprobe.pipeline.preflight import cost  # imports torch

    pairs = [
        pair
        for pair in configuration.pairs
        if pair.encoder in preflight.checkpoints
        and not (paths.embeddings / pair.corpus / pair.encoder).exists()
    ]
    if costs := cost.estimate_pair_costs(configuration, preflight, paths, pairs):
        logger.info(cost.format_total_cost(costs))


def _run_steps(
    config: Configuration,
    paths: ProfilePaths,
    corpus: Path | Manifest,
    corpus_hash: str,
    custom_encoders: "dict[str, CustomEncoder]",
) -> str:
    """Bring every intermediate output up to date, and return their hash."""
    ((name, section),) = config.corpora.items()
    fields = {"recordings": "the recordings"}

    def run(step: Callable[..., None], *arguments: Any, **options: Any) -> Path:
        description = STEP_DESCRIPTIONS.get(step.__name__, "").format(**fields)
        return run_cached_step(step, *arguments, description=description, **options)

    inputs: tuple[object, ...] = config.loss, section.sample, section.labels
    manifest = run(
        steps.build_manifest, paths.manifests / name, *inputs, hash_only=corpus_hash, corpus=corpus
    )
    if not config.run.encoders:
        return hash_arguments(manifest)
    utterances = manifest / "utterances.parquet"
    fields["recordings"] = f"{len(pd.read_parquet(utterances)):,} recordings"
    inputs = utterances, config.run.aligner, config.alignment.resolve_for_corpus(name)
    alignment = run(steps.align_phones, paths.alignments / name, *inputs)
    phones = alignment / "phones.parquet"
    inputs = manifest, alignment, section.labels, section.variables, config.groups, config.loss
    groups = run(steps.group_speakers, paths.groups / name, *inputs)
    inputs = utterances, phones, groups, config.embedding, config.outliers, config.fairness
    controls = run(steps.measure_controls, paths.controls / name, *inputs)
    inputs = utterances, config.fingerprint.acoustics
    acoustics = run(steps.measure_acoustics, paths.acoustics / name, *inputs)
    targets = section.labels, section.accents, section.probes
    fingerprint_inputs = manifest, acoustics, targets, config.fingerprint.probes
    inputs = *fingerprint_inputs, phones, config.embedding
    outputs = [
        manifest,
        alignment,
        groups,
        controls,
        run(steps.score_baselines, paths.baselines / name, *inputs),
    ]
    for key, entry in config.run.encoders.items():
        pair, fields["encoder"] = Path(name, key), Path(entry.label).name
        embeddings = run(
            steps.embed_phones,
            paths.embeddings / pair,
            *(utterances, phones, entry, config.embedding),
            trust_unrecorded=has_current_dvc_embeddings(paths, pair, entry, config.embedding),
            custom_encoder=custom_encoders.get(key),
        )
        inputs = groups, embeddings, config.outliers
        outputs += [
            embeddings,
            run(steps.probe_fairness, paths.probes / pair, *inputs, config.fairness),
            run(steps.measure_knn, paths.knn / pair, *inputs, section.knn_tokens, config.knn),
            run(steps.probe_fingerprint, paths.fingerprint / pair, *fingerprint_inputs, embeddings),
        ]
    published = PROJECT_DIRECTORY / "data/published", PROJECT_DIRECTORY / "data/reference"
    return hash_arguments(*outputs, *published)


def _copy_tables(redacted: Path, output: OutputDirectory) -> None:
    """Replace the tables in `output`, and delete its outdated figures and reports."""
    output.remove_stale_files(
        "summary.csv",
        "comparison.csv",
        "tables/*/*.csv",
        "private/*.csv",
        "figures/*.svg",
        *REPORT_NAMES,
    )
    results = redacted / PROFILE_NAME
    files = {path.name: path for path in results.glob("*.csv")}
    files |= {f"tables/{path.parent.name}/{path.name}": path for path in results.glob("*/*.csv")}
    for path in (redacted / PRIVATE_DIRECTORY_NAME).glob("*.csv"):
        (output.path / PRIVATE_DIRECTORY_NAME).mkdir(mode=0o700, exist_ok=True)
        files[f"{PRIVATE_DIRECTORY_NAME}/{path.name}"] = path
    output.copy_files(files)


def _write_report(
    results: Path, directory: Path, output: OutputDirectory, use_quarto: bool
) -> None:
    """Render `results` in `directory`, and copy the figures and reports to `output`."""
    templates = sorted(Path(quarto.__file__).parent.rglob("*.j2"))
    paper_files = sorted(filter(Path.is_file, (PROJECT_DIRECTORY / "paper").glob("*")))
    sources_hash = hash_arguments(PROJECT_DIRECTORY / "_quarto.yml", *paper_files, *templates)
    run_cached_step(
        steps.render_documents,
        directory,
        results,
        use_quarto,
        description="Writing the report",
        hash_only=sources_hash,
    )
    files = [*directory.glob("figures/*.svg"), *directory.glob("report.*")]
    output.copy_files({path.relative_to(directory).as_posix(): path for path in files})
