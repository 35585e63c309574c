"""Phoneme probes for every variable, training set, replication and layer."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from phonoprobe.execution.checkpointing import (
    list_pending_indices,
    map_with_checkpoints,
    open_checkpoint_directory,
)
from phonoprobe.execution.dask_cluster import get_cluster_type
from phonoprobe.execution.parallel import map_jobs
from phonoprobe.io.tables import Tables, add_constant_columns, concatenate_tables
from phonoprobe.probes.logistic import select_solver_device
from phonoprobe.studies.fairness.gap_decomposition import decompose_gaps_by_speaker
from phonoprobe.studies.fairness.measurement_settings import FairnessProbeSettings
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors, TokenReader, limit_token_reader
from phonoprobe.studies.fairness.probe_grid import (
    GridRequest,
    ProbeGrid,
    compute_separability,
    fit_probe_grid,
    fit_probe_grids,
    score_probe_grid,
)
from phonoprobe.studies.fairness.probe_scores import ProbeScores
from phonoprobe.studies.fairness.study_design import StudyDesign
from phonoprobe.studies.fairness.token_matching import TokenStrata

MAX_LOADED_VALUES = 2**29  # tokens × channels × layers in memory for a GPU's batches: 2 GB

LayerGrids = dict[str, ProbeGrid]  # by variable


def probe_groups(
    vectors: PhoneVectors,
    design: StudyDesign,
    settings: FairnessProbeSettings,
    output_directory: Path,
) -> ProbeScores:
    """Probe every layer, and select the one with the highest validation F1 for each variable.

    With a GPU and no cluster, this process first fits all probes on it, and the workers score them.
    Only checkpoints are written, beside `output_directory`; the caller saves the result.
    """
    if design.splits.empty:
        return ProbeScores()
    device, layer_count = (
        "cpu" if get_cluster_type() else select_solver_device(),
        vectors.store.n_layers,
    )
    job = partial(_probe_item, vectors, design, settings)
    description = f"Probing {vectors.store.metadata['model']}"
    inputs = (vectors.store, vectors.outliers, settings, device, *vars(design).values())
    with open_checkpoint_directory(output_directory, *inputs) as directory:
        pending = [] if device == "cpu" else list_pending_indices(directory, layer_count)
        grids = fit_layer_grids(vectors, design, settings, pending, device) if pending else {}
        items = [(layer, grids.get(layer, {})) for layer in range(layer_count)]
        tables = map_with_checkpoints(job, items, directory, description, "processes")
    return select_best_layers(tables)


def fit_layer_grids(
    vectors: PhoneVectors,
    design: StudyDesign,
    settings: FairnessProbeSettings,
    all_layers: Sequence[int],
    device: str,
) -> dict[int, LayerGrids]:
    """Fit the probes of `all_layers` on `device`, in groups within `MAX_LOADED_VALUES`."""
    variables = dict(list(design.splits.groupby("variable", sort=False)))
    is_read = design.splits.role.isin(["balanced", "single", "validation"])
    speakers = list(design.splits.speaker[is_read].unique())
    width = vectors.create_reader(0)(speakers[0]).x.shape[1]
    step = max(MAX_LOADED_VALUES // (width * sum(map(vectors.count_tokens, speakers))), 1)
    grids: dict[int, LayerGrids] = {}
    for start in range(0, len(all_layers), step):
        layers = all_layers[start : start + step]
        readers = [_load_speakers(vectors, speakers, settings.tokens, layer) for layer in layers]
        requests = [
            GridRequest(reader, splits, splits.group.unique())
            for reader in readers
            for splits in variables.values()
        ]
        fitted = iter(fit_probe_grids(requests, len(vectors.phonemes), settings.strengths, device))
        grids |= {layer: {variable: next(fitted) for variable in variables} for layer in layers}
        del readers, requests  # before the next layers are loaded
    return grids


def _load_speakers(
    vectors: PhoneVectors, speakers: list[str], max_tokens: int, layer: int
) -> TokenReader:
    """Read `speakers` on all cores, and return a reader that keeps their tokens in memory."""
    reader = limit_token_reader(vectors.create_reader(layer), max_tokens)
    tokens = map_jobs(reader, speakers, f"Reading layer {layer}")
    return dict(zip(speakers, tokens, strict=True)).__getitem__


def _probe_item(
    vectors: PhoneVectors,
    design: StudyDesign,
    settings: FairnessProbeSettings,
    item: tuple[int, LayerGrids],
) -> Tables:
    return probe_layer(vectors, design, settings, *item)


def probe_layer(
    vectors: PhoneVectors,
    design: StudyDesign,
    settings: FairnessProbeSettings,
    layer: int,
    grids: LayerGrids | None = None,
) -> Tables:
    """Return one layer's tables of `score_probe_grid`, `parts`, `separability` and `outliers`.

    The probes are fitted on the CPU, unless `grids` has them.
    """
    reader, phonemes, table_sets = vectors.create_reader(layer), vectors.phonemes, []
    limited_reader = limit_token_reader(reader, settings.tokens)
    strata, penalties = TokenStrata.from_phones(vectors.store.phones), settings.strengths
    for variable, splits in design.splits.groupby("variable", sort=False):
        grid = (
            grids[variable]
            if grids
            else fit_probe_grid(
                limited_reader, splits, len(phonemes), penalties, splits.group.unique()
            )
        )
        reference = design.get_reference(variable)
        probes = {name: grid.probes[name] for name in ("", reference)}
        tables = score_probe_grid(limited_reader, splits, phonemes, grid) | {
            **decompose_gaps_by_speaker(
                limited_reader, strata, splits, reference, phonemes, probes
            ),
            "separability": compute_separability(limited_reader, splits, phonemes, penalties),
        }
        table_sets.append(add_constant_columns(tables, variable=variable))
    counts = [
        (s, vectors.count_tokens(s), len(reader(s).y)) for s in design.splits.speaker.unique()
    ]
    table_sets.append({"outliers": pd.DataFrame(counts, columns=["speaker", "tokens", "kept"])})
    return add_constant_columns(concatenate_tables(table_sets), layer=layer)


def select_best_layers(tables: Tables) -> ProbeScores:
    """Build the scores from the concatenated `tables` of `probe_layer`."""
    tables = tables.copy()
    validation, contrasts, parts = map(tables.pop, ("validation", "contrasts", "parts"))
    best_layers = validation.loc[validation.groupby("variable").validation_f1.idxmax()]
    layers = best_layers.set_index("variable").layer
    if (rows := tables.get("part_influences")) is not None:
        tables["part_influences"] = rows[rows.layer == rows.variable.map(layers)]
    return ProbeScores(
        **tables,
        contrasts=contrasts[contrasts.layer == contrasts.variable.map(layers)].drop(
            columns="layer"
        ),
        best_layers=best_layers,
        parts=parts[(parts.phone == "") | (parts.layer == parts.variable.map(layers))],
    )
