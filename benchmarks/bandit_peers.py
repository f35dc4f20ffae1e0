"""The bandits that the regret benchmark compares with. Each chooses for a batch, then learns."""

import numpy as np
import vowpalwabbit


class Thompson:
    """Beta-Bernoulli Thompson sampling, which ignores the context."""

    def __init__(self, offers, _, seed):
        self.counts, self.rng = np.ones((2, offers)), np.random.default_rng(seed)

    def choose(self, _, columns):
        misses, clicks = self.counts
        return self.rng.beta(clicks, misses, (len(columns), len(clicks))).argmax(axis=1)

    def learn(self, _frame, _columns, offers, clicks):
        np.add.at(self.counts, (clicks.astype(int), offers), 1)


class LinUcb:
    """Li et al.'s LinUCB, with one ridge regression for each offer."""

    def __init__(self, offers, alpha, seed):
        self.grams, self.moments = [0.0] * offers, [0.0] * offers
        self.alpha, self.rng = alpha, np.random.default_rng(seed)

    def choose(self, _, columns):
        x, scores = np.column_stack([np.ones(len(columns)), columns]), []
        for gram, moment in zip(self.grams, self.moments, strict=True):
            solved = x @ np.linalg.inv(np.eye(x.shape[1]) + gram)
            scores.append((solved * moment).sum(1) + self.alpha * np.sqrt((solved * x).sum(1)))
        return (scores + 1e-9 * self.rng.random(np.shape(scores))).argmax(axis=0)

    def learn(self, _, columns, offers, clicks):
        x = np.column_stack([np.ones(len(columns)), columns])
        for offer in np.unique(offers):
            own = offers == offer
            self.grams[offer] = self.grams[offer] + x[own].T @ x[own]
            self.moments[offer] = self.moments[offer] + x[own].T @ clicks[own]


class VowpalWabbit:
    """Contextual bandits with every pair of a visitor's column and an offer as a feature."""

    def __init__(self, offers, options, seed):
        self.model = vowpalwabbit.Workspace(f"--cb_explore_adf -q ua --quiet {options}")
        self.actions = [f"|a offer{offer}" for offer in range(offers)]
        self.rng = np.random.default_rng(seed)

    def choose(self, _, columns):
        self.shared = [
            "shared |u " + " ".join(f"c{at}:{row[at]:.4g}" for at in np.flatnonzero(row))
            for row in columns
        ]
        chances = np.array([self.model.predict([line, *self.actions]) for line in self.shared])
        draws = self.rng.random((len(chances), 1)) * chances.sum(axis=1, keepdims=True)
        offers = (chances.cumsum(axis=1) < draws).sum(axis=1)
        self.chances = chances[np.arange(len(offers)), offers]
        return offers

    def learn(self, _frame, _columns, offers, clicks):
        for line, offer, click, chance in zip(
            self.shared, offers, clicks, self.chances, strict=True
        ):
            actions = list(self.actions)
            actions[offer] = f"0:{-int(click)}:{chance} {actions[offer]}"
            self.model.learn([line, *actions])
