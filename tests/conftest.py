import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DVC_NO_ANALYTICS="1")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")
LONGEST_TEST_FILES = ("test_pipeline.py", "test_private_profile.py", "test_commands.py")


@pytest.fixture(scope="session")
def real_corpora():
    """A directory of real corpora, which are never part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "corpora"
    directory = Path(os.environ.get("PHONOPROBE_TEST_CORPORA", default))
    if not directory.is_dir():
        pytest.skip("set PHONOPROBE_TEST_CORPORA to run the tests on real speech")
    return directory


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Start the longest files first, so that the worker processes finish together."""
    items.sort(key=lambda item: item.path.name not in LONGEST_TEST_FILES)
    unload_lazy_modules()


def pytest_runtest_setup():
    unload_lazy_modules()


def unload_lazy_modules():
    """Hypothesis inspects every module, which triggers the imports of SpeechBrain's lazy ones."""
    for name, module in list(sys.modules.items()):
        if type(module).__module__.startswith("speechbrain"):
            del sys.modules[name]
