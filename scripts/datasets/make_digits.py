# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "scikit-learn"]
# ///
"""Write digits.npy (1,797 x 64: 8 x 8 pictures, values 0 to 16), digits_labels.npy, and both as digits.jsonl.

digits.jsonl is the stream that `nearflow demo` runs, kept in engine/nearflow/data/.

Source: Optical Recognition of Handwritten Digits, UCI Machine Learning
  Repository, the part that sklearn.datasets.load_digits bundles.
Credit: E. Alpaydin and C. Kaynak, 1998.
Licence: CC BY 4.0.
"""

import json

import numpy as np
from sklearn.datasets import load_digits

# isort: split
from saving import parse_args, replacing, save


def main() -> None:
    args = parse_args(__doc__)
    pictures, digits = load_digits(return_X_y=True)
    with replacing(args.outdir / "digits.jsonl") as file:
        for row, (picture, digit) in enumerate(zip(pictures.astype(int).tolist(), digits.tolist(), strict=True)):
            event = {"id": f"d{row}", "vector": picture, "digit": digit}
            file.write(json.dumps(event, separators=(",", ":")).encode() + b"\n")
    save(args.outdir / "digits_labels.npy", digits, np.int64)
    save(args.outdir / "digits.npy", pictures)


if __name__ == "__main__":
    main()
