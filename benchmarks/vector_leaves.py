"""The time that vector leaves take to reach LightGBM's held-out loss: `python -m benchmarks.vector_leaves`.

Both have the same depth, leaf size, penalty and learning rate. LightGBM grows 100 rounds of a tree for each
class. A first fit finds how many rounds match its loss, and plain fits of so many are timed.
"""

import argparse
from functools import partial

import numpy as np
from sklearn.metrics import log_loss

from benchmarks.losses import OURS, THEIRS
from benchmarks.scaling import medians
from benchmarks.workloads import WORKLOADS
from gputree import GradientBoostingClassifier

NAMES = "7 classes", "26 classes"
MAX_ROUNDS = 1000


def compare(name: str, scale: float, repeats: int) -> str:
    import lightgbm

    workload = WORKLOADS[name]
    n_train = int(workload.train_rows * scale)
    X, y = workload.make(n_train + int(workload.test_rows * scale))
    train, X_test, y_test = (X[:n_train], y[:n_train]), X[n_train:], y[n_train:]
    theirs = lightgbm.LGBMClassifier(**THEIRS).fit(*train)
    loss_of = partial(log_loss, y_test, labels=np.unique(y))
    their_loss = loss_of(theirs.predict_proba(X_test))

    ours = GradientBoostingClassifier(
        **OURS | {"n_estimators": MAX_ROUNDS}, vector_leaves=True, random_state=0
    )
    ours.fit(
        *train, X_val=X_test, y_val=y_test, callback=lambda _, scores: -scores["validation"] <= their_loss
    )
    ours.set_params(n_estimators=ours.n_estimators_)
    our_seconds, their_seconds = medians(repeats, partial(ours.fit, *train), partial(theirs.fit, *train))
    losses = f"{loss_of(ours.predict_proba(X_test)):.4f} | {their_loss:.4f}"
    times = f"{our_seconds:.2f} | {their_seconds:.2f} | {our_seconds / their_seconds:.2f}"
    return f"| {name} | {ours.n_estimators_} | {losses} | {times} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Workload | Rounds | Held-out loss | LightGBM's | Fit, s | LightGBM's | Share of its time |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in NAMES:
        try:
            print(compare(name, options.scale, options.repeats), flush=True)
        except FileNotFoundError as error:
            print(f"| {name} | skipped: {error} | | | | | |")


if __name__ == "__main__":
    main()
