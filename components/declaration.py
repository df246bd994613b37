"""How every component is declared to KFP."""

import os
from importlib.metadata import version

from kfp import dsl

IMAGE = os.environ.get("OS2E_IMAGE") or f"os2e:{version('os2e')}"
"""An image with os2e installed. Nothing is installed when a task starts."""

component = dsl.component(base_image=IMAGE, install_kfp_package=False, artifact_previews=False)
