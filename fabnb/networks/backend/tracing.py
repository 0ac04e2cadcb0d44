"""What both backends share."""

import threading
from typing import Any

type Tensor = Any

# Keras layers keep state while they are traced, so only one thread may trace at a time.
TRACING = threading.RLock()
