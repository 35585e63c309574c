"""The Sonos Voice Control Bias Assessment Dataset."""

import json
from pathlib import Path

import pandas as pd

from phonoprobe.errors import UserError
from phonoprobe.io.text_files import read_text

METADATA_GLOB = "metadata/[!.]*_metadata.json"


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains the metadata of a split."""
    return any(directory.glob(METADATA_GLOB))


def read_utterances(root: Path) -> pd.DataFrame:
    """Read every split that exists. `age` is the dataset's `age_group`."""
    rows = {}
    for path in sorted(root.glob(METADATA_GLOB)):
        directory = root / "audios" / path.name.partition("_")[0]
        try:
            for utterance, record in sorted(json.loads(read_text(path)).items()):
                speaker = record["speaker"]
                rows[f"metadata/{path.name}, record {utterance}"] = {
                    "utterance": utterance,
                    "speaker": speaker["user_id"],
                    "audio": f"{directory}/{utterance}.wav",
                    "text": record["transcript"]["text"],
                    "gender": speaker["gender"],
                    "age": speaker["age_group"],
                    "dialect": (speaker["dialectal_region"] or "").removeprefix("USA "),
                    "ethnicity": speaker.get("ethnicity"),
                }
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} differs from the released format ({type(error).__name__}: {error})."
                " Unpack it again."
            ) from None
    return pd.DataFrame.from_dict(rows, orient="index")
