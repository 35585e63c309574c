"""Bring a profile, or some of its pairs, up to date by running single DVC stages."""

import json
import logging
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from phonoprobe.config.profile import Pair, Profile
from phonoprobe.errors import UserError
from phonoprobe.pipeline.code_hashes import build_code_hash_files
from phonoprobe.pipeline.matrices import STAGE_SCRIPT_DIRECTORY, read_pairs
from phonoprobe.pipeline.paths import CODE_HASH_DIRECTORY, ProfilePaths
from phonoprobe.pipeline.stage_graph import Stage, StageGraph, create_md5

Start = Literal["scores", "embeddings", "audio"]
State = Literal["current", "stale", "missing"]

logger = logging.getLogger(__name__)


def _get_input_type(stage: Stage) -> str:
    """Return the largest input that `stage` reads, from `meta.reads` in dvc.yaml."""
    return str(stage.definition.get("meta", {}).get("reads", ""))


def _get_encoder_name(stage: Stage) -> str:
    return "-".join(stage.item[key] for key in "er" if key in stage.item)


class ProfileState:
    """Whether the pairs and tables of `profile` are current. Nothing is written."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.paths = profile, ProfilePaths(Path(), profile.name)
        self.graph, self.pairs = StageGraph(profile), read_pairs(profile)
        contents = {
            CODE_HASH_DIRECTORY / name: text
            for name, text in build_code_hash_files(STAGE_SCRIPT_DIRECTORY).items()
        }
        self.graph.pending_checksums |= _hash_contents(contents)
        self.table_stages = [s for s in self.graph.stages if _get_input_type(s) == "scores"]

    def include_listings(self) -> None:
        """Compare each linked corpus that is present with the listing that was read."""
        if self.profile.linked_corpora:
            from phonoprobe.pipeline.listing import build_profile_listings  # imports pandas

            self.graph.pending_checksums |= _hash_contents(build_profile_listings(self.profile))

    def select_pairs(self, names: Sequence[str]) -> list[Pair]:
        """Return the pairs called `names`, or all pairs if there are no names."""
        pairs = {pair.name: pair for pair in self.pairs}
        if unknown := [name for name in names if name not in pairs]:
            raise UserError(
                f"{self.profile.name} has no pair {unknown[0]!r}. `./run status"
                f" {self.profile.name}` lists them; one is {self.pairs[0].name}."
            )
        return [pairs[name] for name in names or pairs]

    def list_pair_stages(self, pair: Pair) -> list[Stage]:
        """List the stages of `pair`, and those of its corpus that its studies need."""
        corpus_stages = [s for s in self.graph.stages if s.item.get("c") == pair.corpus]
        return [
            stage
            for stage in corpus_stages
            if _get_encoder_name(stage) == pair.encoder
            or (stage.group == "measure_controls" and "fairness" in pair.studies)
            or (stage.group == "probe_baselines" and "fingerprint" in pair.studies)
        ]

    def list_with_ancestors(self, stages: Iterable[Stage]) -> list[Stage]:
        """List `stages` and all that they depend on, in an order in which they can run."""
        ordered: dict[Stage, None] = {}

        def visit_stage(stage: Stage) -> None:
            if stage not in ordered:
                for producer in self.graph.find_upstream_outputs(stage).values():
                    visit_stage(producer)
                ordered[stage] = None

        for stage in stages:
            visit_stage(stage)
        return list(ordered)

    def is_outdated(self, stage: Stage) -> bool:
        """Return whether `stage` must run. `check` and the listings run only for other stages."""
        is_auxiliary = stage.group == "check" or stage.definition.get("always_changed")
        return not is_auxiliary and self.graph.is_outdated(stage)

    def get_state(self, stages: Sequence[Stage]) -> State:
        """Return the joint state of `stages` and their ancestors."""
        if any(map(self.graph.is_missing, stages)):
            return "missing"
        return (
            "stale" if any(map(self.is_outdated, self.list_with_ancestors(stages))) else "current"
        )

    def get_pair_states(self) -> dict[Pair, State]:
        """Return the state of every pair."""
        return {pair: self.get_state(self.list_pair_stages(pair)) for pair in self.pairs}


def _hash_contents(contents: dict[Path, str]) -> dict[Path, str]:
    return {path: create_md5(text.encode()).hexdigest() for path, text in contents.items()}


@dataclass
class Reproduction:
    """One invocation of `./run reproduce`.

    `run_stage` runs a stage by name, unconditionally. `start` forces the stages that read it, and
    all later ones.
    """

    state: ProfileState
    run_stage: Callable[[str], None]
    start: Start | None = None

    def __post_init__(self) -> None:
        starts = get_args(Start)
        forced_types = starts[: starts.index(self.start) + 1] if self.start else ()
        self._forced = {s for s in self.state.graph.stages if _get_input_type(s) in forced_types}
        self._completed: set[Stage] = set()

    def update_pairs(self, pairs: list[Pair], cache_directory: Path | None = None) -> None:
        """Update `pairs` in order. With DVC's `cache_directory`, discard their embeddings.

        A base encoder's embeddings are kept until its variants among `pairs` are scored.
        """
        variants = self.state.profile.variants
        # Forcing a warm-up could outdate the runs that share it, unless all of them are rebuilt.
        bases = {
            variants[p.encoder].encoder
            for p in self.state.pairs
            if p not in pairs and p.encoder in variants
        }
        self._forced -= {s for s in self._forced if s.group == "warm_up" and s.item["e"] in bases}
        for count, pair in enumerate(pairs, 1):
            self._update_pair(pair)
            needed = {(c, variants[e].encoder) for c, e, _ in pairs[count:] if e in variants}
            for scored in pairs[:count]:
                if cache_directory and (scored.corpus, scored.encoder) not in needed:
                    _discard_embeddings(self.state, scored, cache_directory)
        _discard_unused_checkpoints(self.state)

    def _update_pair(self, pair: Pair) -> None:
        """Run the stages of `pair` that are forced or outdated, and whatever they need."""
        stages = self.state.list_pair_stages(pair)
        ordered = self.state.list_with_ancestors(stages)
        # A variant's ancestors include its base encoder's embedding, which is another pair's.
        foreign = {s for s in ordered if s.group == "embed" and s not in stages}
        self._update_stages(ordered, self._forced - foreign)

    def update_corpora(self) -> None:
        """Run the outdated stages that only the tables need, such as those of an unused corpus."""
        stages = self.state.list_with_ancestors(self.state.table_stages)
        self._update_stages([s for s in stages if s not in self.state.table_stages], set())

    def update_tables(self) -> None:
        """Run the aggregating stages that are forced or outdated."""
        self._update_stages(self.state.table_stages, self._forced, restore_inputs=False)

    def _update_stages(
        self, stages: list[Stage], forced: set[Stage], restore_inputs: bool = True
    ) -> None:
        """Run the first due stage until none is due. Each run can outdate or update later ones."""

        def is_due(stage: Stage) -> bool:
            return stage in forced - self._completed or self.state.is_outdated(stage)

        while stage := next(filter(is_due, stages), None):
            self._run((restore_inputs and self._find_prerequisite(stage)) or stage)

    def _find_prerequisite(self, stage: Stage) -> Stage | None:
        """Return the first stage that must restore an absent or altered input of `stage`."""
        graph = self.state.graph
        inputs = graph.find_upstream_outputs(stage)
        reads_audio = _get_input_type(stage) == "audio"
        if stage.group == "measure_manipulation":
            base_directory = self.state.paths.embeddings / stage.item["c"] / stage.item["e"]
            if base_directory.exists():
                inputs[base_directory] = graph.producers[base_directory]
            else:
                reads_audio = True
        if reads_audio:
            inputs = self._find_audio_outputs(stage) | inputs
        for path, producer in inputs.items():
            is_stale = graph.is_outdated(producer) or producer.definition.get("always_changed")
            if producer not in self._completed and (is_stale or not graph.is_output_intact(path)):
                return self._find_prerequisite(producer) or producer
        return None

    def _find_audio_outputs(self, stage: Stage) -> dict[Path, Stage]:
        """Return the generated or downloaded corpora whose manifests `stage` reads."""
        return {
            path: ancestor
            for ancestor in self.state.list_with_ancestors([stage])
            for path in ancestor.outputs
            if ancestor.group in ("generate", "download")
            and ancestor.item["c"] == stage.item.get("c", ancestor.item["c"])
        }

    def _run(self, stage: Stage) -> None:
        self.run_stage(stage.name)
        self._completed.add(stage)
        for path in stage.outputs:
            self.state.graph.pending_checksums.pop(path, None)
        self.state.graph.reload()
        if self.state.is_outdated(stage):
            raise UserError(f"The inputs of {stage.name} changed while it ran. Run this again.")


def _discard_unused_checkpoints(state: ProfileState) -> None:
    """Delete the checkpoints that a shared forward pass left for taps that are already scored."""
    from phonoprobe.execution.checkpointing import get_checkpoint_root  # imports pandas

    for pair in state.pairs:
        root = get_checkpoint_root(state.paths.embeddings / pair.corpus / pair.encoder)
        entry = state.profile.encoders.get(pair.encoder)
        is_tap = root.exists() and entry and entry.tap != "block"
        if is_tap and state.get_state(state.list_pair_stages(pair)) == "current":
            shutil.rmtree(root)


def _discard_embeddings(state: ProfileState, pair: Pair, cache_directory: Path) -> None:
    """Delete the embeddings of `pair` from the workspace, and their arrays from DVC's cache."""
    directory = state.paths.embeddings / pair.corpus / pair.encoder
    if not directory.exists():
        return

    def get_cache_path(checksum: str) -> Path:
        return cache_directory / "files" / "md5" / checksum[:2] / checksum[2:]

    recorded = state.graph.get_recorded_checksums(state.graph.producers[directory])
    if (file_list := get_cache_path(recorded[directory])).exists():
        for entry in json.loads(file_list.read_bytes()):
            if entry["relpath"].endswith(".npy"):  # other pairs share the cached index tables
                get_cache_path(entry["md5"]).unlink(missing_ok=True)
    shutil.rmtree(directory)
    logger.info("Discarded %s", directory)
