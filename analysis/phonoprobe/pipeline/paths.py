"""The layout of `data/`. dvc.yaml declares the same paths."""

from pathlib import Path

DATA_DIRECTORY = Path("data")
CODE_HASH_DIRECTORY = DATA_DIRECTORY / "code"
SPEAKER_TABLE_DIRECTORY = DATA_DIRECTORY / "speakers"
PUBLISHED_DIRECTORY = DATA_DIRECTORY / "published"
REFERENCE_PEAKS_PATH = DATA_DIRECTORY / "reference" / "peaks.csv"
REFERENCE_PROFILE = "open"  # the reference peaks are a copy of this profile's
RESULTS_DIRECTORY = DATA_DIRECTORY / "results"
PROVENANCE_FILE_NAME = "provenance.json"
PLACEHOLDER_FILE_NAME = ".placeholder"


class ProfilePaths:
    """The output directories of the profile `name` in the project directory `root`."""

    def __init__(self, root: Path, name: str) -> None:
        self.results = root / RESULTS_DIRECTORY / name
        self.data = data = root / DATA_DIRECTORY / name
        self.checked = data / "checked"
        # The modification time of this file is when a stage first ran in this checkout.
        self.first_run_marker = data / ".first-run"
        # One subdirectory or file per corpus.
        self.downloads = data / "recordings"
        self.listings = data / "listings"
        self.manifests = data / "manifests"
        self.alignments = data / "alignments"
        self.groups = data / "groups"
        self.rows = data / "rows"
        self.controls = data / "controls"
        self.acoustics = data / "acoustics"
        self.baselines = data / "baselines"
        self.training_listings = data / "training" / "listings"
        self.training_manifests = data / "training" / "manifests"
        self.training_alignments = data / "training" / "alignments"
        # One subdirectory per encoder or variant.
        self.heads = data / "training" / "heads"
        self.checkpoints = data / "checkpoints"
        # One subdirectory per pair, `<corpus>/<encoder>`.
        self.embeddings = data / "embeddings"
        self.metadata = data / "metadata"
        self.probes = data / "probes"
        self.knn = data / "knn"
        self.fingerprint = data / "fingerprint"
        self.manipulation = data / "manipulation"

    def create_optional_directories(self) -> None:
        """Create the directories that stay empty without some study. DVC needs them to exist.

        DVC warns of an empty dependency, so each gets a file that Git and checksums ignore.
        """
        directories = [self.groups, self.probes, self.knn, self.baselines, self.fingerprint]
        directories.append(self.controls)
        directories += [self.training_manifests, self.manipulation, self.results / "finetuning"]
        directories.append(self.results / "recognition")
        for directory in directories:
            directory.mkdir(parents=True, exist_ok=True)
            if not any(directory.iterdir()):
                (directory / PLACEHOLDER_FILE_NAME).touch()
