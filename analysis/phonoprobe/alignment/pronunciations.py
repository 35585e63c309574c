"""The CMU pronouncing dictionary in PocketSphinx's wheel."""

from functools import cache
from itertools import count, takewhile
from pathlib import Path

from pocketsphinx import get_model_path


@cache
def read_dictionary() -> dict[str, str]:
    """Return each word's space-separated phones. Its second pronunciation has the key `word(2)`."""
    lines = Path(get_model_path("en-us/cmudict-en-us.dict")).read_text("utf-8").splitlines()
    return dict(line.split(maxsplit=1) for line in lines)


def get_pronunciations(word: str) -> list[list[str]]:
    """Return the phones of each pronunciation of `word`, or [] if it is not in the dictionary."""
    dictionary = read_dictionary()
    keys = (word if number == 1 else f"{word}({number})" for number in count(1))
    return [dictionary[key].split() for key in takewhile(dictionary.__contains__, keys)]
