"""The commands. Each imports the library when it runs, so that `--help` returns immediately."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phonoprobe.errors import UserError, format_error_list

if TYPE_CHECKING:
    from phonoprobe.corpora.manifest import Manifest

MAX_DECODED_FILES = 2000
ENCODER_HELP = "A model hub name, such as openai/whisper-tiny, or a checkpoint directory."


class Aligner(StrEnum):
    """The choices of `--aligner`."""

    pocketsphinx = "pocketsphinx"
    mfa = "mfa"


class Precision(StrEnum):
    """The choices of `--precision`."""

    auto = "auto"
    float32 = "float32"
    bfloat16 = "bfloat16"


CorpusArgument = Annotated[
    Path,
    typer.Argument(
        metavar="CORPUS",
        help="A directory in a known layout, or a table (CSV, TSV, JSON Lines, Parquet or .xlsx)"
        " with the columns audio, speaker and text, and any demographic columns.",
    ),
]
OutputOption = Annotated[
    Path,
    typer.Option("--out", metavar="DIR", help="The output directory. Other files in it are kept."),
]
AlignerOption = Annotated[Aligner, typer.Option(help="Aligns recordings that have no TextGrid.")]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=HEADER",
        help="Read the table's column HEADER as NAME, such as audio, speaker, text or gender."
        " Repeatable.",
    ),
]
TierOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME",
        help="Read the TextGrid tier NAME as phones, words or utterances. Repeatable.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def _parse_pairs(items: list[str] | None) -> dict[str, str]:
    """Convert the values of a repeatable KEY=VALUE option to a dict."""
    return dict(item.partition("=")[::2] for item in items or [])


def _apply_names(
    corpus: Path, column: list[str] | None, tier: list[str] | None
) -> "Path | Manifest":
    """Return `corpus`, or its manifest if `--column` or `--tier` is given."""
    from phonoprobe.api.corpus import read_corpus

    if not (column or tier):
        return corpus
    return read_corpus(corpus, columns=_parse_pairs(column), tiers=_parse_pairs(tier))


@contextmanager
def _collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the library's warnings."""
    handler, messages = logging.Handler(logging.WARNING), list[str]()
    handler.emit = lambda record: messages.append(record.getMessage())  # type: ignore[method-assign]
    logging.getLogger("phonoprobe").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("phonoprobe").removeHandler(handler)


def inspect_corpus(
    corpus: CorpusArgument,
    column: ColumnOption = None,
    tier: TierOption = None,
    as_json: JsonOption = False,
    decode: Annotated[
        bool,
        typer.Option(
            "--decode",
            help="Decode every recording to find silent, corrupt and duplicate ones. By default,"
            f" only headers are read if there are more than {MAX_DECODED_FILES:,} recordings.",
        ),
    ] = False,
) -> None:
    """Summarize and validate a corpus.

    The exit status is 2 if the corpus must be corrected before an audit can run.
    """
    from phonoprobe.alignment.textgrid_import import validate_textgrids
    from phonoprobe.config.params import read_default_params
    from phonoprobe.corpora import corpus_summary
    from phonoprobe.corpora.manifest import DropLimitSettings, check_drop_fraction
    from phonoprobe.corpora.reader_registry import detect_layout, parse_corpus
    from phonoprobe.corpora.recordings import UNUSABLE_RECORDING_HINT, check_recordings

    layout, _ = detect_layout(corpus, columns := _parse_pairs(column))
    with _collect_warnings() as warnings:
        parsed, errors = parse_corpus(corpus, columns, _parse_pairs(tier))
        decode = decode or parsed.utterances.audio.nunique() <= MAX_DECODED_FILES
        manifest = check_recordings(parsed, decode)
        errors += validate_textgrids(manifest.utterances)
    skipped = (manifest.dropped.detail + ": " + manifest.dropped.reason).tolist()
    label_rules = corpus_summary.get_default_label_rules(layout)
    summary = {"layout": layout, **corpus_summary.summarize_corpus(manifest, label_rules)}
    if as_json:
        validation = {
            "decoded": decode,
            "problems": errors,
            "skipped": skipped,
            "warnings": warnings,
        }
        print(json.dumps(summary | validation, indent=2))
    else:
        print(corpus_summary.format_corpus_summary(summary))
        if not decode:
            print("\nOnly the recordings' headers were read; --decode also finds duplicates.")
    if errors:
        unusable = f"\nUnusable recordings:\n{format_error_list(skipped)}" if skipped else ""
        raise UserError(f"{corpus} is invalid:\n{format_error_list(errors)}{unusable}")
    drop_limit = read_default_params("loss", DropLimitSettings)
    utterance_count = len(parsed.utterances)
    check_drop_fraction(manifest.dropped, utterance_count, drop_limit, UNUSABLE_RECORDING_HINT)
    if not as_json:
        warning = f"\nTo be skipped. {UNUSABLE_RECORDING_HINT}\n{format_error_list(skipped)}"
        verdict = "\nSee the warnings above." if warnings else "\nNo problems."
        print(warning if skipped else verdict)


def audit_encoders(
    corpus: CorpusArgument,
    output_directory: OutputOption,
    encoder: Annotated[
        list[str] | None, typer.Option(metavar="ID", help=f"{ENCODER_HELP} Repeatable.")
    ] = None,
    hypothesis: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="A column with any recognizer's transcripts. Repeatable. Without --encoder, no"
            " audio or model is needed.",
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The system that the others are compared with."),
    ] = None,
    max_regression: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS",
            help="Exit with status 1 if a group's word error rate is worse than with --baseline by"
            " more than this, with an interval that excludes zero.",
        ),
    ] = None,
    as_json: JsonOption = False,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="A column whose groups are compared, or an intersection such as gender+age."
            " Repeatable. Default: the standard variables of a known corpus, or every demographic"
            " column of a table.",
        ),
    ] = None,
    reference: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=GROUP",
            help="The group that the others are compared with. Repeatable. Default: the largest.",
        ),
    ] = None,
    probe: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="An additional fingerprint target. Repeatable."),
    ] = None,
    column: ColumnOption = None,
    tier: TierOption = None,
    aligner: AlignerOption = Aligner.pocketsphinx,
    params: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A YAML file that overrides keys of params.yaml."),
    ] = None,
) -> None:
    """Find which speaker groups a model serves worse and why, and compare systems.

    Prints a scorecard, and writes summary.csv, tables, figures and a report. Details that name
    speakers go to private/. Run it again to resume, or to add a system.
    """
    from rich.console import Console
    from rich.markdown import Markdown

    from phonoprobe.audit.procedure import REPORT_NAMES, run_audit
    from phonoprobe.execution.parallel import enable_progress_bar

    enable_progress_bar()
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        result = run_audit(
            corpus,
            encoder,
            by,
            output_directory,
            hypotheses=hypothesis or [],
            baseline=baseline,
            max_regression=max_regression,
            columns=_parse_pairs(column),
            tiers=_parse_pairs(tier),
            reference=_parse_pairs(reference),
            probes=probe or [],
            aligner=aligner.value,
            params=params,
            on_findings=lambda findings: Console().print("", Markdown(findings), ""),
        )
        names = "summary.csv", "comparison.csv", "tables", "figures", "private", *REPORT_NAMES
        print(*filter(Path.exists, (output_directory / name for name in names)), sep="\n")
        if max_regression is not None:
            outcome = "passed" if result.passed else "FAILED"
            print(f"\nThe regression gate ({max_regression:g} points) {outcome}.")
        for row in result.regressions.itertuples():
            print(
                f"  - {row.encoder} is {100 * row.wer_change:.1f} points worse than {row.baseline}"
                f" where {row.variable} is {row.group}"
            )
    if as_json:
        print(result.to_json())
    if not result.passed:
        raise typer.Exit(1)


def embed_phones(
    corpus: CorpusArgument,
    encoder: Annotated[str, typer.Option(metavar="ID", help=ENCODER_HELP)],
    output_directory: OutputOption,
    column: ColumnOption = None,
    tier: TierOption = None,
    aligner: AlignerOption = Aligner.pocketsphinx,
    precision: Annotated[
        Precision,
        typer.Option(
            help="auto uses bfloat16 if the hardware supports it and the encoder family was"
            " validated in it. float32 also stores float32, at twice the size."
        ),
    ] = Precision.auto,
) -> None:
    """Store every aligned phone's vector at every layer, for your own analyses.

    Read them with phonoprobe.load_embeddings(DIR). An interrupted run resumes.
    """
    from phonoprobe.api.encoding import extract_embeddings
    from phonoprobe.execution.parallel import enable_progress_bar

    enable_progress_bar()
    store = extract_embeddings(
        _apply_names(corpus, column, tier),
        encoder,
        output_directory,
        aligner=aligner.value,
        precision=precision.value,
    )
    print(f"{len(store.phones):,} phones at {store.n_layers} layers are in {output_directory}")


def compare_peaks(
    peaks: Annotated[
        Path,
        typer.Argument(
            help="A CSV with a row per model and the columns model, architecture (transformer or"
            " conformer), params_millions, and acoustic, gender, accent, phoneme and duration"
            " (peak depths from 0 to 1; empty if unknown). A family column is optional.",
            metavar="PEAKS.csv",
        ),
    ],
    as_json: JsonOption = False,
) -> None:
    """Test whether Transformers and Conformers peak at different depths."""
    from rich.console import Console

    from phonoprobe.api.fingerprinting import compare_architectures
    from phonoprobe.report.fingerprint import comparison_tables

    tables = compare_architectures(peaks).get_statistics()
    if as_json:
        print(json.dumps(comparison_tables.build_comparison_record(tables), indent=2))
    else:
        console = Console()
        if not console.is_terminal:
            console.width = 130  # wide enough for one line per row
        console.print(*comparison_tables.iter_comparison_renderables(tables), sep="\n")


def verify_tables(
    profile: Annotated[
        str, typer.Argument(metavar="[PROFILE]", help="Default: the active profile.")
    ] = "",
    against: Annotated[
        str, typer.Option(metavar="REVISION", help="The Git revision with the expected tables.")
    ] = "HEAD",
    findings_only: Annotated[
        bool,
        typer.Option(
            "--findings",
            help="For a rerun on other hardware: compare only the diagnoses and verdicts, and the"
            " main estimates with their committed confidence intervals.",
        ),
    ] = False,
) -> None:
    """Compare a rerun's result tables with the committed ones. Exit status 1 on a mismatch."""
    from phonoprobe.config.params import read_params
    from phonoprobe.pipeline.verification import verify_results

    profile = profile or read_params("run.name", str)
    result = verify_results(profile, against, findings_only)
    if result.mismatches:
        print(f"The tables of {profile} do not match {against}:")
        print(format_error_list(result.mismatches))
        if not findings_only:
            print(
                "Small values can differ on other hardware. --findings compares only the findings."
            )
        raise typer.Exit(1)
    print(
        f"The {result.tables} tables of {profile} ({result.cells:,} cells) match {against}."
        f" {result.rewritten} of them were computed here."
    )
