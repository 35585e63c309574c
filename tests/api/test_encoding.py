"""`extract_embeddings` and `CustomEncoder`."""

import copy
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers

from phonoprobe.api.corpus import align_corpus, read_corpus
from phonoprobe.api.encoding import extract_embeddings, load_embeddings
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings import embedder, writer
from phonoprobe.embeddings.store import VIEW_TABLES
from phonoprobe.encoders.custom import CustomEncoder
from phonoprobe.errors import UserError
from tests.embeddings.test_extraction import create_corpus
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.speech import synthesize_clip


class ConvolutionalModel(torch.nn.Module):
    """A model with 25 ms windows, a 20 ms stride and layers of 1 × width × frames."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.front_end = torch.nn.Conv1d(1, 8, 400, 320)
        self.block = torch.nn.Sequential(
            torch.nn.ReLU(inplace=True), torch.nn.Dropout(), torch.nn.BatchNorm1d(8)
        )
        self.head = torch.nn.Conv1d(8, 3, 1)
        self.unused = torch.nn.Identity()

    def forward(self, waveform):
        return self.head(self.block(self.front_end(waveform[:, None])))


def create_encoder(module=None, **overrides):
    options = {"stride": 320, "first_frame_center": 200, "channels_first": True}
    options["layers"] = ["front_end", "block"]
    return CustomEncoder(ConvolutionalModel() if module is None else module, **options | overrides)


@pytest.fixture
def phones(tables):
    return tables[1]


@pytest.fixture
def tables(tmp_path):
    return create_corpus(tmp_path, [1.0, 0.705, 1.3, 0.9])


@pytest.fixture
def extract(tables, phones, tmp_path):
    manifest = Manifest(tables[0], pd.DataFrame({"speaker": ["s"], "accent": ["none"]}))

    def extract_store(encoder, name="store", **options):
        options = {"phones": phones, "precision": "float32"} | options
        return extract_embeddings(manifest, encoder, str(tmp_path / name), **options)

    return extract_store


def test_custom_encoder_matches_reference_loop(extract, tables, phones):
    module = ConvolutionalModel()
    encoder = create_encoder(module, layers=["front_end", module.block], preprocess=lambda x: 2 * x)
    store = extract(encoder, phones=phones.sample(frac=1, random_state=0))
    assert (store.n_layers, store.metadata["model"]) == (2, "ConvolutionalModel")
    assert store.speakers.accent.to_list() == ["none"]
    module.eval().requires_grad_(False)
    expected = []
    for utterance in tables[0].itertuples():
        waveform = torch.tensor(soundfile.read(utterance.audio, dtype="float32")[0])
        first = module.front_end(2 * waveform[None, None])
        states = torch.cat([first, module.block(first.clone())]).numpy()
        centers = 0.0125 + 0.02 * np.arange(states.shape[2])
        for phone in phones[phones.utterance == utterance.utterance].itertuples():
            expected.append(states[..., (centers >= phone.start) & (centers < phone.end)].mean(2))
    actual = np.stack([store.layer(0), store.layer(1)], axis=1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("family", ["wav2vec2", "whisper"])
def test_custom_encoder_matches_builtin_adapter(extract, tmp_path, family):
    path = save_stub_checkpoint(family, tmp_path / "model")
    model = transformers.AutoModel.from_pretrained(path)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(path)

    def compute_features(waveform):
        features = extractor(waveform[0].numpy(), sampling_rate=16_000, return_tensors="pt")
        return {**features, "output_hidden_states": True}

    options = {"stride": 320, "preprocess": compute_features}
    if family == "whisper":  # its output has a fixed length
        encoder = CustomEncoder(
            model.encoder, first_frame_center=0, layers=model.encoder.layers, **options
        )
    else:
        encoder = CustomEncoder(model, first_frame_center=200, **options)
    actual, expected = extract(encoder), extract(path, "builtin")
    for view in VIEW_TABLES:
        for layer in (-3, -2, -1):
            np.testing.assert_allclose(
                actual.layer(layer, view), expected.layer(layer, view), atol=2e-3
            )


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_custom_encoder_leaves_module_unmodified(extract):
    module, thread_count = ConvolutionalModel(), torch.get_num_threads()
    torch.nn.utils.weight_norm(module.front_end)
    expected = copy.deepcopy(module.state_dict())
    assert extract(create_encoder(module), precision="bfloat16").metadata["precision"] == "bfloat16"
    torch.testing.assert_close(module.state_dict(), expected, rtol=0, atol=0)
    assert all(part.training and not part._forward_hooks for part in module.modules())
    assert all(parameter.requires_grad for parameter in module.parameters())
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize(
    ("change", "recomputed_count"), [("none", 2), ("weights", 4), ("preprocess", 4)]
)
def test_custom_encoder_resumes_only_if_unchanged(extract, monkeypatch, change, recomputed_count):
    monkeypatch.setattr(writer, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")
    read_audio, read_paths = embedder.read_audio, []

    def read_until_interrupted(path, *span):
        read_paths.append(path)
        if len(read_paths) == 3:
            raise KeyboardInterrupt
        return read_audio(path, *span)

    monkeypatch.setattr(embedder, "read_audio", read_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        extract(create_encoder())
    encoder = create_encoder(preprocess=torch.neg if change == "preprocess" else None)
    if change == "weights":
        encoder.module.head.bias.data += 1
    resumed = extract(encoder)
    assert len(read_paths) == 3 + recomputed_count
    np.testing.assert_array_equal(resumed.layer(1), extract(encoder, "uninterrupted").layer(1))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"module": "whisper"}, "module must be a torch.nn.Module"),
        ({"stride": 0.02}, "stride must be an integer"),
        ({"stride": 160}, "stride is 160, .* one frame per 320 samples"),
        ({"first_frame_center": -1}, "first_frame_center must be an integer"),
        ({"layers": ["blok"]}, "'blok', which is not a submodule .*block"),
        ({"layers": ["unused"]}, "'unused' ran 0 times"),
        ({"layers": []}, "one or more tensors"),
        ({"layers": ["block", "head"]}, "same shape"),
        ({"channels_first": False}, "channels_first"),
        ({"preprocess": 3}, "preprocess must be callable"),
        ({"preprocess": lambda x: None}, "preprocess must map"),
        ({"preprocess": lambda x: x[None]}, r"failed on input of shape \[\(1, 1, "),
    ],
)
def test_custom_encoder_rejects_invalid_definition(extract, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        extract(create_encoder(**overrides))
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"utterance": "absent"}, "not in the corpus"),
        ({"phone": None}, "no phone label"),
        ({"start": "early"}, "not a number below its end"),
        ({"end": 0}, "not a number below its end"),
        ({"start": 100, "end": 101}, "outside its utterance"),
    ],
)
def test_extract_embeddings_rejects_invalid_phones(extract, phones, columns, message):
    with pytest.raises(UserError, match=message):
        extract(create_encoder(), phones=phones.assign(**columns))


def test_extract_embeddings_rejects_invalid_arguments(extract, phones):
    with pytest.raises(UserError, match="with the columns"):
        extract(create_encoder(), phones=phones.drop(columns="end"))
    with pytest.raises(UserError, match="precision must be one of"):
        extract(create_encoder(), precision="half")
    with pytest.raises(UserError, match="a CustomEncoder, not ConvolutionalModel"):
        extract(ConvolutionalModel())


def test_extract_embeddings_replaces_only_store_of_same_encoder(extract, phones):
    extract(create_encoder())
    subset = phones[["utterance", "phone", "start", "end"]][:3]
    assert len(extract(create_encoder(), phones=subset).layer(0)) == 3
    with pytest.raises(UserError, match="holds the embeddings of ConvolutionalModel"):
        extract(create_encoder(name="other"))


@pytest.mark.parametrize("has_checksums", [True, False])
def test_extract_embeddings_keeps_store_of_other_corpus(tmp_path, has_checksums):
    def extract_corpus(name, lengths, offset=0.0):
        (tmp_path / name).mkdir()
        utterances, phones = create_corpus(tmp_path / name, lengths)
        phones[["start", "end"]] += offset
        manifest = Manifest(utterances, pd.DataFrame({"speaker": ["s"]}))
        return extract_embeddings(manifest, create_encoder(), tmp_path / "store", phones=phones)

    expected = extract_corpus("first", [1.0, 0.8]).layer(0)
    if not has_checksums:
        (tmp_path / "store" / "checksums.parquet").unlink()
    for name, lengths, offset in [("same-ids", [0.9, 0.8], 0.01), ("subset", [1.0], 0)]:
        with pytest.raises(UserError, match="holds the embeddings of another corpus"):
            extract_corpus(name, lengths, offset)
    np.testing.assert_array_equal(load_embeddings(tmp_path / "store").layer(0), expected)
    assert len(extract_corpus("moved-and-extended", [1.0, 0.8, 0.7]).utterances) == 3


def test_extract_embeddings_rejects_concurrent_run(extract, monkeypatch):
    read_audio, rejected_paths = embedder.read_audio, []

    def read_during_second_run(path, *span):
        monkeypatch.setattr(embedder, "read_audio", read_audio)
        with pytest.raises(UserError, match="Another run is writing"):
            extract(create_encoder(name="other"))
        rejected_paths.append(path)
        return read_audio(path, *span)

    monkeypatch.setattr(embedder, "read_audio", read_during_second_run)
    assert extract(create_encoder()).metadata["model"] == "ConvolutionalModel"
    assert rejected_paths


@pytest.mark.integration
def test_documented_custom_encoder_aligns_and_embeds_corpus(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "encoders.md").read_text()
    monkeypatch.chdir(tmp_path)
    clip = synthesize_clip(0, 0)
    soundfile.write("clip.wav", clip.wave, 16_000)
    Path("corpus.csv").write_text(f'audio,speaker,text,accent\nclip.wav,s,"{clip.text}",none\n')
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    store, corpus = namespace["embeddings"], read_corpus("corpus.csv")
    expected = extract_embeddings(
        corpus, namespace["encoder"], "other", phones=align_corpus(corpus)
    )
    assert store.layer(1).shape == (len(clip.phones), 64)
    assert store.speakers.accent.to_list() == ["none"]
    np.testing.assert_array_equal(store.layer(1), expected.layer(1))
