"""Requests to the model hub, with retries while it is rate-limited."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import hf_hub_download, model_info, resolve_revision, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, RevisionResolutionError
from huggingface_hub.utils import httpx, parse_ratelimit_headers

from phonoprobe.errors import UserError

logger = logging.getLogger(__name__)

HUB_ERRORS = (OSError, httpx.TransportError, RevisionResolutionError)
RETRY_DELAYS_SECONDS = (1, 2, 4, 8, 16)  # unless the response specifies a delay
MAX_RETRY_DELAY_SECONDS = 300  # the hub's rate-limit window
WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".ckpt", ".pt", ".pth", ".nemo")


def query_repository(repository: str, revision: str | None) -> tuple[str, tuple[str, ...]]:
    """Return the commit and its file names, from the local cache if the hub is unavailable."""
    try:
        return _query_with_retries(repository, revision)
    except HUB_ERRORS as error:
        snapshot = Path(
            snapshot_download(
                repository, revision=revision, local_files_only=True, allow_patterns=[]
            )
        )
        files = list_files(snapshot)
        if _is_rate_limited(error) and not any(name.endswith(WEIGHTS_SUFFIXES) for name in files):
            raise
        return snapshot.name, files


def download_file(repository: str, name: str, revision: str) -> Path:
    """Return the cached path of a file. huggingface_hub itself retries these requests."""
    return Path(hf_hub_download(repository, name, revision=revision))


def list_files(directory: Path) -> tuple[str, ...]:
    """Return the names of the non-hidden files directly in `directory`."""
    return tuple(sorted(p.name for p in directory.iterdir() if p.is_file() and p.name[0] != "."))


def create_download_error(context: str, error: Exception) -> UserError:
    """Return an error that starts with `context` and names the cause of `error`."""
    if _is_rate_limited(error):
        return UserError(
            f"{context}, and huggingface.co is rate-limiting requests (HTTP 429), also after"
            " retries. Try again in a few minutes, or run `hf auth login` for a higher limit."
        )
    return UserError(
        f"{context}, and could not be fetched from huggingface.co ({format_root_cause(error)})."
        " Check the spelling (such as openai/whisper-tiny), the network and, for a gated model,"
        " `hf auth login`."
    )


def format_root_cause(error: BaseException) -> str:
    """Return the type and first sentence of the innermost exception in the chain of `error`."""
    *_, error = _iter_causes(error)
    sentence = str(error).strip().partition("\n")[0].partition(". ")[0]
    return f"{type(error).__name__}: {sentence}"


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_rate_limited(error: BaseException) -> bool:
    causes = (cause for cause in _iter_causes(error) if isinstance(cause, HfHubHTTPError))
    return any(cause.response.status_code == 429 for cause in causes)


def _query_with_retries(repository: str, revision: str | None) -> tuple[str, tuple[str, ...]]:
    delays = iter(RETRY_DELAYS_SECONDS)
    while True:
        try:
            commit = resolve_revision(repository, revision=revision).resolved
            siblings = model_info(repository, revision=commit).siblings or []
            return commit, tuple(file.rfilename for file in siblings)
        except HfHubHTTPError as error:
            if not _is_rate_limited(error) or (delay := next(delays, None)) is None:
                raise
            headers = error.response.headers
        if (limit := parse_ratelimit_headers(headers)) and limit.remaining == 0:
            delay = limit.reset_in_seconds + 1
        elif headers.get("Retry-After", "").isdecimal():
            delay = int(headers["Retry-After"])
        delay = min(delay, MAX_RETRY_DELAY_SECONDS)
        logger.warning("huggingface.co is rate-limiting requests (HTTP 429). Retry in %d s.", delay)
        time.sleep(delay)
