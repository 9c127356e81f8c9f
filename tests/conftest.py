import os
from pathlib import Path

import pytest

from tests.support.shared import FOLDER_VARIABLE

# The references multiply small matrices, on which BLAS threads only compete with the other test workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_configure():
    # A mistyped folder would otherwise skip every test of a public model, and pass.
    if (folder := os.environ.get(FOLDER_VARIABLE)) and not Path(folder).is_dir():
        raise pytest.UsageError(f"The models' folder, {folder}, does not exist.")
