import numpy as np
import pytest

from phonoprobe.alignment import transcript_verification


@pytest.fixture(autouse=True)
def verified_texts(request, monkeypatch):
    """The texts that reach the verifier. Unless a test has the network, a stub accepts them all."""
    texts = []

    def score_tokens(waveform, words):
        texts.append(" ".join(words))
        return np.array([[-1.0], [-6.0]])

    if not request.node.get_closest_marker("network"):
        monkeypatch.setattr(transcript_verification, "load_token_scorer", lambda _: score_tokens)
    return texts
