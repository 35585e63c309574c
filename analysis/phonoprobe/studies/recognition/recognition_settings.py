"""The settings of the recognition study."""

from pydantic import Field

from phonoprobe.config.params import Settings


class RecognitionSettings(Settings):
    """The `recognition` section of params.yaml."""

    alpha: float = Field(gt=0, lt=1)
    wer_margin: float = Field(ge=0)
    min_speakers: int = Field(ge=3)

    def get_confidence_level(self, comparison_count: int) -> float:
        """Return the Bonferroni-corrected level for `comparison_count` two-sided intervals.

        The intervals are approximate, so one extra comparison keeps the error rate below `alpha`.
        """
        return 1 - self.alpha / (comparison_count + 1)
