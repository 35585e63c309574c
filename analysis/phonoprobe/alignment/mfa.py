"""Forced alignment with the Montreal Forced Aligner (MFA), which runs as a subprocess."""

import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import soundfile

from phonoprobe.alignment.aligner_settings import MfaModels
from phonoprobe.alignment.phone_sets import PhoneSet, detect_phone_set
from phonoprobe.alignment.textgrid_import import read_speaker_tiers
from phonoprobe.alignment.utterance_alignment import (
    ALIGNMENT_FAILURE,
    UtteranceAlignment,
    build_phone_tables,
    convert_to_pcm,
)
from phonoprobe.audio import SAMPLE_RATE, read_audio
from phonoprobe.errors import UserError
from phonoprobe.execution.parallel import get_worker_count
from phonoprobe.io.tables import Tables
from phonoprobe.text import is_annotation, strip_accents, tokenize_transcript

EXECUTABLE_VARIABLE = "PHONOPROBE_MFA"
MODEL_SUFFIXES = {"acoustic": ".zip", "dictionary": ".dict"}
LOG_TAIL_LINES = 15
BATCH_SECONDS = 4 * 3600  # about 0.5 GB of temporary audio
# Dither would make the boundaries differ between runs. The default beam fails on long utterances.
ALIGN_OPTIONS = ("--dither", "0", "--beam", "100", "--retry_beam", "400")


def find_executable() -> Path | None:
    """Return the `mfa` executable that PHONOPROBE_MFA names, or else the one on PATH."""
    path = shutil.which(Path(os.environ.get(EXECUTABLE_VARIABLE) or "mfa").expanduser())
    return Path(path).resolve() if path else None


def get_model_paths(models: MfaModels) -> dict[str, Path]:
    """Return each model's path: its name if that has a suffix, or else its download location."""
    root = Path(os.environ.get("MFA_ROOT_DIR", "~/Documents/MFA")) / "pretrained_models"
    paths = {}
    for model_type, name in models:
        download_path = root / model_type / f"{name}{MODEL_SUFFIXES[model_type]}"
        path = Path(name) if Path(name).suffix else download_path
        paths[model_type] = path.expanduser().absolute()
    return paths


def validate_mfa_installation(models: MfaModels) -> list[str]:
    """Return an error for the executable and for each of `models` that is missing."""
    errors = []
    if not find_executable():
        configured_path = os.environ.get(EXECUTABLE_VARIABLE)
        location = f"at {configured_path}" if configured_path else "on the PATH"
        errors.append(
            f"the Montreal Forced Aligner is not {location}. Install it with `micromamba create -f"
            f" environment-mfa.yml`, and set {EXECUTABLE_VARIABLE} to that environment's bin/mfa"
        )
    for (model_type, name), path in zip(models, get_model_paths(models).values(), strict=True):
        if not path.is_file():
            download_hint = f"Run `mfa model download {model_type} {name}`"
            hint = "Correct the path under `alignment`" if Path(name).suffix else download_hint
            errors.append(f"MFA's {model_type} model is not at {path}. {hint}")
    return errors


def detect_dictionary_phone_set(models: MfaModels) -> PhoneSet:
    """Return the dictionary's phone set, detected from each pronunciation's last phone."""
    lines = get_model_paths(models)["dictionary"].read_text("utf-8", "replace").splitlines()
    return detect_phone_set(line.split()[-1] for line in lines if line.strip()) or "IPA"


def run_mfa(command: str, *arguments: str | Path, state_directory: Path, job_count: int) -> None:
    """Run an MFA command without a shell. A new `state_directory` isolates it from earlier runs."""
    executable = find_executable()
    assert executable, "validate_mfa_installation reports a missing executable"
    search_path = os.pathsep.join([str(executable.parent), *os.get_exec_path()])  # Kaldi, OpenFst
    options = "--num_jobs", str(job_count), "--clean", "--no_use_postgres"
    process = subprocess.run(
        [executable, command, *arguments, *options],
        env=os.environ | {"PATH": search_path, "MFA_ROOT_DIR": str(state_directory)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if process.returncode:
        log_tail = "\n".join(process.stdout.strip().splitlines()[-LOG_TAIL_LINES:])
        raise UserError(
            "The Montreal Forced Aligner failed. Check that its acoustic model and dictionary use"
            f" the same phone set, and that the transcripts are English. Its output:\n{log_tail}"
        )


def split_into_batches(utterances: pd.DataFrame) -> list[pd.DataFrame]:
    """Split into batches of whole speakers, as MFA adapts to all of a speaker's utterances."""
    durations = (utterances.end - utterances.start).groupby(utterances.speaker, sort=False).sum()
    batch_indices = utterances.speaker.map(durations.cumsum() // BATCH_SECONDS)
    return [batch for _, batch in utterances.groupby(batch_indices)]


def write_mfa_corpus(utterances: pd.DataFrame, directory: Path) -> list[Path]:
    """Write MFA's input to `directory`, and return each utterance's relative path without suffix.

    Files are numbered, so that no speaker or utterance name reaches MFA.
    """
    speaker_indices, _ = pd.factorize(utterances.speaker)
    stems = [Path(f"s{speaker}", f"u{index}") for index, speaker in enumerate(speaker_indices)]
    for stem, row in zip(stems, utterances.itertuples(), strict=True):
        (directory / stem).parent.mkdir(parents=True, exist_ok=True)
        pcm = convert_to_pcm(read_audio(row.audio, row.start, row.end))
        soundfile.write(directory / stem.with_suffix(".wav"), pcm, SAMPLE_RATE)
        text = " ".join(map(_encode_word, tokenize_transcript(row.text)))
        (directory / stem.with_suffix(".lab")).write_text(text, "utf-8")
    return stems


def _encode_word(word: str) -> str:
    """Hex-encode a word that MFA would split (3.5) or trim (wor-), to keep it one unknown word."""
    unaccented = strip_accents(word)
    is_plain = unaccented.replace("'", "").isalnum() and not is_annotation(word)
    return unaccented if is_plain else f"x{word.encode().hex()}"


def align_batch(utterances: pd.DataFrame, models: MfaModels) -> Tables:
    """Run MFA once in a temporary directory, and return the tables `phones` and `dropped`."""
    model_paths, phone_set = get_model_paths(models), detect_dictionary_phone_set(models)
    with TemporaryDirectory(prefix="phonoprobe-mfa-") as root:
        corpus, output, state = (Path(root, name) for name in ("corpus", "aligned", "state"))
        stems = write_mfa_corpus(utterances, corpus)
        paths = corpus, model_paths["dictionary"], model_paths["acoustic"], output
        job_count = get_worker_count()
        run_mfa("align", *paths, *ALIGN_OPTIONS, state_directory=state, job_count=job_count)
        alignments = [
            _read_alignment(output / f"{stem}.TextGrid", row.text, row.start, row.end, phone_set)
            for stem, row in zip(stems, utterances.itertuples(), strict=True)
        ]
    return build_phone_tables(utterances, alignments)


def _read_alignment(
    path: Path, text: str, start: float, end: float, phone_set: PhoneSet
) -> UtteranceAlignment:
    """Read one TextGrid of MFA's, restoring the recording's times and the spellings of `text`."""
    if not path.is_file():  # MFA omits what it cannot align, and still exits with status 0
        return UtteranceAlignment(failure=ALIGNMENT_FAILURE)
    alignment = read_speaker_tiers(path).extract_span(0, end - start, phone_set)
    spellings = {_encode_word(word): word for word in tokenize_transcript(text)}
    return UtteranceAlignment(
        [
            p._replace(word=spellings.get(p.word, p.word), start=start + p.start, end=start + p.end)
            for p in alignment.phones
        ],
        [spellings.get(word, word) for word in alignment.unknown_words],
    )
