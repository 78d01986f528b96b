"""Map a compiled model over a batch on a local Dask cluster: `pip install dask[distributed]`.

An executable pickles, so it is compiled once and sent to the workers, which never load MLIR.
"""

from pathlib import Path

import numpy as np
from distributed import Client

import flowir


def score(model: flowir.Executable, rows: np.ndarray) -> np.ndarray:
    return model(rows)


def main() -> None:
    # Dask provides the parallelism, so each call keeps to one thread.
    model = flowir.compile(Path(__file__).parent / "c_library" / "classifier.mlir", threads=1)
    batch = np.arange(3000, dtype=np.float32).reshape(1000, 3)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        [shared] = client.scatter([model], broadcast=True)
        pieces = [client.submit(score, shared, rows) for rows in np.array_split(batch, 8)]
        scores = np.concatenate(client.gather(pieces))
    print(f"scored {len(scores)} rows; the last is {scores[-1].tolist()}")


if __name__ == "__main__":
    main()
