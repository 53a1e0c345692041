# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "river"]
# ///
"""Write shuttle.npy (49,097 x 9, in the source's order, unscaled) and shuttle_labels.npy (1 marks an anomaly).

Source: Statlog (Shuttle), UCI Machine Learning Repository, in the anomaly
  detection form that river.datasets.Shuttle bundles.
Credit: NASA; Jason Catlett, University of Sydney.
Licence: CC BY 4.0.
"""

import numpy as np
from river.datasets import Shuttle

# isort: split
from saving import parse_args, save


def main() -> None:
    args = parse_args(__doc__)
    rows = list(Shuttle())
    save(args.outdir / "shuttle_labels.npy", np.array([y for _, y in rows]), np.int64)
    save(args.outdir / "shuttle.npy", np.array([list(x.values()) for x, _ in rows]))


if __name__ == "__main__":
    main()
