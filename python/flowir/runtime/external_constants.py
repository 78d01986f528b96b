"""The constants of an external back end, as its loader sees them."""

import numpy as np

from flowir.runtime.attachments import Attachment
from flowir.support.dtypes import numpy_dtype

CONSTANTS_KEY = "flowir.constants"


def constants_of(attachment: Attachment) -> dict[str, np.ndarray]:
    """Each constant of the back end's functions by its name, as a read-only array."""
    return {
        name: attachment.blobs[name].view(numpy_dtype(type)).reshape(shape)
        for name, (type, shape) in attachment.metadata[CONSTANTS_KEY].items()
    }
