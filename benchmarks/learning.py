"""What the default policy earns and predicts, beside its peers, which run here too.

python benchmarks/learning.py --data FOLDER [SECTION]...

A regret task is a public table whose classes stand for offers and whose rows stand for visitors.
The clicks are simulated. The defaults were not tuned on these tasks.
"""

import lightgbm
import numpy as np
import polars as pl
from bandit_peers import LinUcb, Thompson, VowpalWabbit
from sections import needs_data, print_table, run_sections
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from adgrove import Policy
from adgrove.tables import ReadOptions, read_table

SEEDS = (10, 11)
PEERS = {
    "Vowpal Wabbit": (
        VowpalWabbit,
        ["--squarecb", "--squarecb --gamma_scale 1000", "--squarecb --gamma_scale 1000 -l 0.05"],
    ),
    "LinUCB": (LinUcb, [0.1, 0.3, 1.0]),
    "Thompson": (Thompson, [None]),
}


class Adgrove:
    def __init__(self, offers, _, seed):
        self.policy = Policy(range(offers), seed=seed)

    def choose(self, frame, _):
        self.choices = self.policy.choose(frame)
        return self.choices.offer.astype(int)

    def learn(self, frame, _, offers, clicks):
        self.policy.learn(frame, offers, clicks, self.choices.probability)


def one_hot(frame):
    """The peers' input: text as 0/1 columns, and numbers as z-scores."""
    numbers = pl.selectors.by_name(
        [c.name for c in frame if c.dtype.is_numeric() and c.n_unique() > 2]
    )
    scaled = frame.with_columns((numbers - numbers.mean()) / numbers.std())
    return np.nan_to_num(scaled.to_dummies(pl.selectors.string()).cast(pl.Float32).to_numpy())


def adult(data):
    return read_table(data / "clicks/adult.csv.gz", options=ReadOptions(header=False)).frame


def bank(data):
    return read_table(data / "clicks/bank.csv.gz", ignore=["duration"]).frame


def class_tables(data):
    digits = datasets.load_digits()
    yield "digits", pl.DataFrame(digits.data), digits.target
    yield "adult", adult(data).drop("8"), adult(data)["8"].to_numpy()  # The relationship.
    yield "bank", bank(data).drop("education"), bank(data)["education"].to_numpy()


def task(frame, labels, kind, seed):
    """Return visitors and their true click rates.

    sure: the row's own class always clicks. rare: offers get 2-5%, tripled on their own class.
    flat: the same without the tripling.
    """
    rng = np.random.default_rng(seed)
    names, classes = np.unique(labels, return_inverse=True)
    is_sure = kind == "sure"
    rows = (
        rng.permutation(len(frame))[:10_000] if is_sure else rng.integers(len(frame), size=40_000)
    )
    own = classes[rows, None] == rng.permutation(len(names))
    rates = (
        own if is_sure else rng.uniform(0.02, 0.05, len(names)) * (1 + 2 * own * (kind == "rare"))
    )
    return frame[rows], rates.astype(float)


def lost_clicks(player, setting, frame, rates, seed):
    """Serve in batches that grow by an eighth, and learn after each."""
    columns, policy = one_hot(frame), player(rates.shape[1], setting, seed)
    clicks = np.random.default_rng([seed, 1]).random(rates.shape) < rates
    lost, start = 0.0, 0
    while start < len(frame):
        batch = np.arange(start, min(len(frame), start + max(100, start // 8)))
        offers = policy.choose(frame[batch], columns[batch])
        policy.learn(frame[batch], columns[batch], offers, clicks[batch, offers])
        lost += (rates[batch].max(axis=1) - rates[batch, offers]).sum()
        start = batch[-1] + 1
    return lost


@needs_data
def regret(data):
    rows, ratios = [], []
    for name, frame, labels in class_tables(data):
        for kind in ("sure", "rare", "flat")[: 3 if name == "digits" else 2]:
            tasks = [(*task(frame, labels, kind, seed), seed) for seed in SEEDS]
            best = [
                min(np.mean([lost_clicks(player, s, *one) for one in tasks]) for s in settings)
                for player, settings in [(Adgrove, [None]), *PEERS.values()]
            ]
            rows.append([f"{name}, {kind}", *(f"{lost:,.0f}" for lost in best)])
            ratios.append(best[0] / np.array(best))
    means = np.exp(np.log(ratios).mean(axis=0))
    rows.append(["adgrove's share, geometric mean", "", *(f"{mean:.2f}" for mean in means[1:])])
    print_table(["Clicks lost", "adgrove", *PEERS], rows)


def click_tables(data):
    yield "adult", adult(data).drop("15"), adult(data)["15"].str.contains(">")
    yield "bank", bank(data).drop("y"), bank(data)["y"] == "yes"
    avazu = read_table(data / "clicks/avazu_10k.csv.gz", options=ReadOptions(row_labels=True)).frame
    yield "avazu", avazu.drop("id", "click").cast(pl.String), avazu["click"]
    ads = np.load(data / "clicks/internet_ads.npz")
    yield "internet ads", pl.DataFrame(ads["X"]), pl.Series(ads["y"])


@needs_data
def calibration(data):
    rows = []
    for name, frame, clicks in click_tables(data):
        columns, y, losses = one_hot(frame), clicks.cast(int).to_numpy(), []
        for seed in range(10, 13):
            test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 4])
            policy = Policy(["ad"])
            policy.learn(frame[train], ["ad"] * len(train), y[train])
            found = [policy.predict(frame[test])[:, 0]]
            for peer in (lightgbm.LGBMClassifier(verbose=-1), LogisticRegression(max_iter=300)):
                found.append(peer.fit(columns[train], y[train]).predict_proba(columns[test])[:, 1])
            losses.append([log_loss(y[test], rates) for rates in found])
        rows.append([name, *(f"{loss:.4f}" for loss in np.mean(losses, axis=0))])
    print_table(["Held-out log loss", "adgrove", "LightGBM", "Logistic regression"], rows)


if __name__ == "__main__":
    run_sections(__doc__, regret, calibration)
