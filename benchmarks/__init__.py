"""Speed as ratios within one run. `make bench` and `make soak` run these."""

import os

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_DATASETS_OFFLINE": "1"}
os.environ |= {"HF_DATASETS_DISABLE_PROGRESS_BARS": "1", "LITDATA_DISABLE_VERSION_CHECK": "1"}
