"""Compare PocketSphinx's and MFA's phone boundaries on the same speech.

docs/corpora.md has the commands and the results. MANIFEST is the output of a `read` stage.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import typer
from pocketsphinx import get_model_path

from phonoprobe.alignment.aligner_settings import Aligner, AlignmentSettings, MfaModels
from phonoprobe.alignment.corpus_alignment import AlignmentTables, align_utterances
from phonoprobe.alignment.mfa import run_mfa, write_mfa_corpus
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.errors import exit_on_user_error
from phonoprobe.text import tokenize_transcript

SCHEDULE = """
training:
  - monophone: {num_iterations: 20, max_gaussians: 1000}
  - triphone: {num_iterations: 10, num_leaves: 500, max_gaussians: 4000}
"""
ALIGNERS: tuple[Aligner, ...] = ("pocketsphinx", "mfa")

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def select_alternate_speakers(manifest: Manifest, first: int) -> pd.DataFrame:
    """Return the utterances of every second speaker in ID order, starting at index `first`."""
    speakers = sorted(manifest.speakers.speaker)[first::2]
    return manifest.utterances[manifest.utterances.speaker.isin(speakers)]


def write_dictionary(texts: pd.Series, path: Path) -> None:
    """Write PocketSphinx's pronunciations of the words in `texts`, in MFA's format."""
    vocabulary = {word for text in texts for word in tokenize_transcript(text)}
    lines = Path(get_model_path("en-us/cmudict-en-us.dict")).read_text().splitlines()
    entries = ((line.split()[0].split("(")[0], line.split(maxsplit=1)[1]) for line in lines)
    path.write_text(
        "".join(f"{word}\t{phones}\n" for word, phones in entries if word in vocabulary)
    )


@app.command("train")
def train_model(manifest: Path, output_directory: Path, also: list[Path] | None = None) -> None:
    """Train a small MFA model on half the speakers. The dictionary also covers each --also."""
    output_directory.mkdir(parents=True, exist_ok=True)
    texts = pd.concat(Manifest.load(path).utterances.text for path in [manifest, *(also or [])])
    write_dictionary(texts, output_directory / "small.dict")
    with TemporaryDirectory() as directory:
        corpus, config, state = (Path(directory, n) for n in ("corpus", "schedule.yaml", "state"))
        write_mfa_corpus(select_alternate_speakers(Manifest.load(manifest), 0), corpus)
        config.write_text(SCHEDULE)
        files = output_directory / "small.dict", output_directory / "small.zip"
        run_mfa(
            "train", corpus, *files, "--config_path", config, state_directory=state, job_count=1
        )


def match_phones(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Join two aligners' phone times, for the words to which both assign one pronunciation."""
    word = ["utterance", "word", "occurrence"]
    keyed_tables = []
    for phones in (first, second):
        occurrence = phones.groupby(["utterance", "word"]).word_index.rank(method="dense")
        by_word = phones.assign(occurrence=occurrence).groupby(word).phone
        pronunciation, phone_index = by_word.transform(" ".join), by_word.cumcount()
        keyed_tables.append(
            phones.assign(
                occurrence=occurrence, pronunciation=pronunciation, phone_index=phone_index
            )
        )
    return keyed_tables[0].merge(
        keyed_tables[1], on=[*word, "pronunciation", "phone_index"], suffixes=("", "_other")
    )


def summarize_agreement(name: str, pairs: pd.DataFrame) -> dict[str, Any]:
    """Summarize onset differences, and the fraction of midpoints inside the other phone."""
    onset_error_ms = ((pairs.start - pairs.start_other).abs() * 1000).round()
    is_inside = ((pairs.start + pairs.end) / 2).between(pairs.start_other, pairs.end_other)
    return {
        "comparison": name, "phones": len(pairs), "median ms": onset_error_ms.median(),
        "offset ms": ((pairs.start - pairs.start_other) * 1000).median(),
        "within 25 ms": (onset_error_ms <= 25).mean(),
        "within 50 ms": (onset_error_ms <= 50).mean(),
        "middle inside": is_inside.mean(),
    }  # fmt: skip


@app.command("compare")
def compare_aligners(
    manifest: Path, acoustic: str, dictionary: str, held_out: bool = False, by: str = ""
) -> None:
    """Compare both aligners with each other and any TextGrids. MFA must use ARPAbet models."""
    corpus = Manifest.load(manifest)
    utterances = select_alternate_speakers(corpus, 1) if held_out else corpus.utterances
    models = MfaModels(acoustic=acoustic, dictionary=dictionary)
    settings = AlignmentSettings(transcriber="openai/whisper-small", mfa=models, mfa_by_corpus={})

    def align_rows(name: str, utterances: pd.DataFrame, aligner: Aligner) -> AlignmentTables:
        with TemporaryDirectory() as directory:
            output_directory = Path(directory, "out")
            tables = align_utterances(
                utterances, aligner, settings, DropLimitSettings(max_share=1), output_directory
            )
        print(
            f"{name}: {(utterances.end - utterances.start).sum():.0f} s of audio;"
            f" dropped {(tables.dropped.word == '').sum()} of {len(utterances)} utterances"
            f" and {(tables.dropped.word != '').sum()} other words"
        )
        return tables

    phones = {
        name: align_rows(name, utterances.assign(textgrid=""), name).phones for name in ALIGNERS
    }
    pairs = match_phones(*phones.values())
    results = [summarize_agreement("pocketsphinx, mfa", pairs)]
    if by:
        group = utterances.merge(corpus.speakers).set_index("utterance")[by]
        parts = pairs.groupby(pairs.utterance.map(group))
        results += [summarize_agreement(f"the same, {by} {name}", part) for name, part in parts]
    if len(textgrid_rows := utterances[utterances.textgrid != ""]):
        reference = align_rows("TextGrids", textgrid_rows, "pocketsphinx").phones
        results += [
            summarize_agreement(f"{n}, TextGrids", match_phones(phones[n], reference))
            for n in ALIGNERS
        ]
    print(pd.DataFrame(results).to_string(index=False, float_format="{:.2f}".format))


if __name__ == "__main__":
    with exit_on_user_error():
        app()
