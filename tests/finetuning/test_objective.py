"""The gradients that reach the encoder, the layers that the heads read, and convergence."""

import numpy as np
import pytest
import torch

from phonoprobe.audio import read_audio
from phonoprobe.embeddings.pooling import BatchStates, UtteranceTimes, pool_states
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.inference import EncoderRunner
from phonoprobe.encoders.registry import load_encoder
from phonoprobe.finetuning.backbone import Backbone
from phonoprobe.finetuning.examples import create_examples, screen_utterances, split_utterances
from phonoprobe.finetuning.heads import create_heads
from phonoprobe.finetuning.losses import compute_contrastive_loss, pool_phone_vectors
from phonoprobe.finetuning.objective import Objective
from phonoprobe.finetuning.trainer import Trainer
from phonoprobe.finetuning.training_settings import LossWeights
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.encoders.stub_weights import WIDTH
from tests.finetuning.tone_corpus import JOINT, LOSS_WEIGHTS, SETTINGS, WARM_UP


@pytest.fixture(scope="module")
def examples(corpus):
    return create_examples(
        split_utterances(screen_utterances(corpus.utterances, lambda n: n // 320), 2, 6, 0),
        corpus.phones,
    )


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return find_checkpoint(str(save_stub_checkpoint("wav2vec2", tmp_path_factory.mktemp("model"))))


def create_objective(checkpoint, weights):
    torch.manual_seed(0)
    heads = create_heads(WIDTH, 2, WARM_UP, SETTINGS)
    return Objective(Backbone(checkpoint, SETTINGS, False), heads, weights, SETTINGS.temperature)


def compute_gradient(loss, module):
    weights = [p for p in module.parameters() if p.requires_grad]
    gradients = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize(("head", "factor"), [("enhancing", 0.5), ("adversarial", -0.25)])
def test_objective_reverses_and_masks_only_adversarial_gradient(checkpoint, examples, head, factor):
    objective = create_objective(checkpoint, LossWeights(enhancing=0.5, adversarial=0.25)).eval()
    backbone, classifier, batch = objective.source, objective.heads[head], examples
    loss = objective(batch)[1][f"{head}_loss"][0]
    segments, indices = classifier.extract_segments([backbone(e)[head] for e in batch])
    raw_losses = -classifier(segments)[range(len(indices)), [batch[n].speaker for n in indices]]
    is_below_chance = raw_losses < np.log(2)
    assert 0 < is_below_chance.sum() < len(raw_losses)
    masked_losses = raw_losses * is_below_chance if head == "adversarial" else raw_losses
    for module, losses, expected in (
        (backbone, masked_losses, factor),
        (classifier, raw_losses, 1),
    ):
        actual, unscaled = compute_gradient(loss, module), compute_gradient(losses.mean(), module)
        assert (
            actual - expected * unscaled
        ).norm() < 1e-2 * unscaled.norm()  # pooling adds a little noise
    later_blocks = backbone.model.encoder.layers[backbone.head_layers[head] :]
    assert not compute_gradient(loss, later_blocks).any()


def test_objective_propagates_only_ctc_gradient_in_ctc_run(checkpoint, examples):
    objective = create_objective(checkpoint, LOSS_WEIGHTS["ctc"]).train()
    total, metrics = objective(examples[:2])
    ctc_gradient = compute_gradient(metrics["ctc_loss"][0], objective.source)
    assert torch.equal(compute_gradient(total, objective.source), ctc_gradient)
    assert compute_gradient(total, objective.heads["adversarial"]).any()


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [(12, (5, 10)), (24, (10, 21)), (4, (2, 3)), (48, (20, 42)), (1, (1, 1))],
)
def test_head_layers_match_paper_or_scale_with_depth(blocks, expected):
    layers = SETTINGS.get_head_layers(blocks)
    assert (layers["enhancing"], layers["adversarial"], layers["decoder"]) == (*expected, blocks)
    enhancing, adversarial = expected
    assert SETTINGS.get_loss_layers(blocks) == {
        "enhancing": enhancing,
        "adversarial": adversarial,
        "contrastive": adversarial,
    }


@pytest.mark.parametrize("family", ["wav2vec2", "wavlm-large", "decoar2", "whisper"])
def test_backbone_matches_inference_states_without_layerdrop(family, examples, tmp_path):
    checkpoint = find_checkpoint(str(save_stub_checkpoint(family, tmp_path)))
    if family == "whisper":  # the other stub checkpoints already enable LayerDrop
        config = (tmp_path / "config.json").read_text()
        assert '"encoder_layerdrop": 0.0' in config
        (tmp_path / "config.json").write_text(
            config.replace('r_layerdrop": 0.0', 'r_layerdrop": 0.9')
        )
    backbone = Backbone(checkpoint, SETTINGS, dropout=True).train()
    assert backbone.model.training
    for module in backbone.modules():  # disable dropout, to isolate LayerDrop and masking
        for rate in ("p", "dropout"):
            if isinstance(getattr(module, rate, None), float):
                setattr(module, rate, 0.0)
    states = EncoderRunner(load_encoder(checkpoint), "float32")(read_audio(examples[0].audio))
    for _ in range(3):
        for head, state in backbone(examples[0]).items():
            np.testing.assert_allclose(
                state.detach(), states[backbone.head_layers[head]], atol=2e-3
            )


@pytest.mark.parametrize(
    ("family", "reinitialized_count"), [("xlsr", 2), ("wav2vec2", 0), ("wavlm-base", 0)]
)
def test_backbone_reinitializes_only_self_supervised_wav2vec2(
    family, reinitialized_count, tmp_path
):
    checkpoint = find_checkpoint(str(save_stub_checkpoint(family, tmp_path)))
    first, second = (Backbone(checkpoint, SETTINGS, False).model for _ in range(2))
    weights = [
        [block.feed_forward.output_dense.weight for block in model.encoder.layers]
        for model in (first, second, load_encoder(checkpoint).model)
    ]
    assert all(map(torch.equal, weights[0], weights[1]))
    assert (
        list(map(torch.equal, weights[0], weights[2]))
        == [True] * (3 - reinitialized_count) + [False] * reinitialized_count
    )


def test_contrastive_loss_matches_definition_on_pooled_vectors():
    state = torch.randn(30, 5, generator=torch.Generator().manual_seed(0))
    centers, spans = 320 * np.arange(30), 1500 * np.c_[np.arange(6), np.arange(1, 7)]
    vectors, labels = pool_phone_vectors(state, centers, spans), [0, 1, 0, 0, 1, 2]
    times = UtteranceTimes(centers, spans, np.empty(0))
    stored = pool_states([BatchStates([state[None]], [30])], [times])["normalised"][0].numpy()
    np.testing.assert_allclose(vectors, stored, atol=1e-4)
    scores = (torch.cosine_similarity(vectors[:, None], vectors, dim=2) / 0.1).exp()
    scores = scores.fill_diagonal_(0).numpy()
    losses = -np.log(scores / scores.sum(1, keepdims=True) + np.eye(6))
    positives = [[j for j in range(6) if j != i and labels[j] == labels[i]] for i in range(6)]
    expected = np.mean([losses[i, others].mean() for i, others in enumerate(positives) if others])
    assert compute_contrastive_loss(vectors, torch.tensor(labels), 0.1) == pytest.approx(
        expected, rel=1e-4
    )
    assert compute_contrastive_loss(vectors, torch.arange(6), 0.1) == 0


@pytest.mark.integration
@pytest.mark.parametrize("run", ["ctc", "det-dat", "contrastive"])
def test_trainer_overfits_small_batch(checkpoint, examples, run, tmp_path):
    changes = {
        "steps": 60,
        "validate_every": 60,
        "batch": 4,
        "head_rate": 0.02,
        "encoder_rate": 0.0003,
    }
    objective, batch = create_objective(checkpoint, LOSS_WEIGHTS[run]), examples[:4]
    for name, head in objective.heads.items():
        head.norm.fit_statistics(torch.cat([objective.source(e)[name] for e in batch]).detach())
    before = objective.eval()(batch)[1]
    trainer = Trainer(objective, JOINT.model_copy(update=changes), SETTINGS, 0, "float32", tmp_path)
    (last,) = trainer.run_phase(batch, batch).rows
    assert last["validation_cer"] == 0
    assert last["validation_loss"] < before["ctc_loss"][0] / 20
    if run == "det-dat":
        assert last["enhancing_accuracy"] == 1
    if run == "contrastive":  # each anchor has 3 positives, so the minimum is log 3
        assert last["validation_contrastive_loss"] < np.log(3) + 0.2 < before["contrastive_loss"][0]
