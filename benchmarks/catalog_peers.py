"""The players of the catalog benchmark. Each picks a candidate for a batch of rows, then learns."""

import lightgbm
import numpy as np
import polars as pl

from adgrove import Policy


class Adgrove:
    def __init__(self, task, _, seed):
        self.task, self.names = task, np.array([f"p{n}" for n in range(task.product_count)], object)
        attributes = dict(zip(self.names, task.products.to_dicts(), strict=False))
        self.policy = Policy(self.names, attributes=attributes, seed=seed, threads=1)

    def choose(self, rows):
        names = self.names[self.task.candidates[rows]]
        self.eligible = names.tolist()
        if self.task.relevance is not None:
            self.eligible = [
                [{"offer": name, "relevance": own} for name, own in zip(*row, strict=True)]
                for row in zip(self.eligible, self.task.relevance[rows].tolist(), strict=True)
            ]
        self.choices = self.policy.choose(self.task.contexts[rows], self.eligible)
        return (names == self.choices.offer[:, None]).argmax(axis=1)

    def learn(self, rows, picks, clicks):
        shown = [own[pick] for own, pick in zip(self.eligible, picks, strict=True)]
        self.policy.learn(self.task.contexts[rows], shown, clicks, self.choices.probability)


class Thompson:
    """Beta-Bernoulli Thompson sampling, from a prior of the overall rate. It reads no columns."""

    def __init__(self, task, prior_rows, seed):
        self.task, self.prior_rows, self.rng = task, prior_rows, np.random.default_rng(seed)
        self.clicks, self.shown = np.zeros((2, task.product_count))

    def smoothed(self, products):
        """Return the clicks and the showings, with those of the prior."""
        usual = (self.clicks.sum() + 1) / (self.shown.sum() + 20)
        return self.clicks[products] + self.prior_rows * usual, self.shown[
            products
        ] + self.prior_rows

    def choose(self, rows):
        clicks, shown = self.smoothed(self.task.candidates[rows])
        return self.rng.beta(clicks, shown - clicks).argmax(axis=1)

    def learn(self, rows, picks, clicks):
        np.add.at(self.clicks, self.task.candidates[rows, picks], clicks)
        np.add.at(self.shown, self.task.candidates[rows, picks], 1)


class LightGbm(Thompson):
    """One model of every column and each product's running click rate, plus a bonus for doubt."""

    def __init__(self, task, setting, seed):
        super().__init__(task, 20, seed)
        self.leaves, self.bonus = setting
        self.visitors, self.products = _codes(task.contexts), _codes(task.products)
        self.rows, self.labels, self.model, self.fitted = [], [], None, 0
        kinds = [*task.contexts.dtypes, *task.products.dtypes]
        self.categories = [at for at, kind in enumerate(kinds) if kind == pl.String]

    def choose(self, rows):
        products = self.task.candidates[rows]
        clicks, shown = self.smoothed(products)
        parts = [np.repeat(self.visitors[rows, None], products.shape[1], axis=1)]
        parts += [self.products[products]] if self.products.size else []
        parts += [] if self.task.relevance is None else [self.task.relevance[rows]]
        self.columns = np.dstack([*parts, clicks / shown, shown])
        rates = clicks / shown
        if self.model:
            flat = self.columns.reshape(products.size, -1)
            rates = self.model.predict(flat, num_threads=1).reshape(products.shape)
        scores = rates + self.bonus * np.sqrt(rates / shown)
        return (scores + 1e-9 * self.rng.random(scores.shape)).argmax(axis=1)

    def learn(self, rows, picks, clicks):
        super().learn(rows, picks, clicks)
        self.rows.append(self.columns[np.arange(len(rows)), picks])
        self.labels.append(clicks)
        if self.shown.sum() >= 1.05 * self.fitted:
            self.fitted = self.shown.sum()
            data = lightgbm.Dataset(
                np.vstack(self.rows),
                np.concatenate(self.labels),
                categorical_feature=self.categories,
            )
            settings = {"num_leaves": self.leaves, "learning_rate": 0.05, "min_data_in_leaf": 50}
            settings |= {"objective": "binary", "num_threads": 1, "verbose": -1}
            self.model = lightgbm.train(settings, data, 100)


class VowpalWabbit:
    """SquareCB on the same columns, with numbers as z-scores of their logarithms."""

    def __init__(self, task, options, seed):
        import vowpalwabbit

        self.model = vowpalwabbit.Workspace(
            f"--cb_explore_adf --squarecb --gamma_scale 1000 -b 20 --quiet {options}"
        )
        self.task, self.rng = task, np.random.default_rng(seed)
        self.visitors = [f"shared |u {words}" for words in _words(task.contexts)]
        described = _words(task.products) or [""] * task.product_count
        self.products = [f"|i p{number} |a {words}" for number, words in enumerate(described)]

    def _example(self, row):
        actions = [self.products[product] for product in self.task.candidates[row]]
        if self.task.relevance is not None:
            scores = np.log(self.task.relevance[row]).tolist()
            actions = [f"{own} |v r:{r:.3f}" for own, r in zip(actions, scores, strict=True)]
        return [self.visitors[row], *actions]

    def choose(self, rows):
        self.examples = [self._example(row) for row in rows]
        self.chances = np.array([self.model.predict(example) for example in self.examples])
        draws = self.rng.random((len(rows), 1)) * self.chances.sum(axis=1, keepdims=True)
        return (self.chances.cumsum(axis=1) < draws).sum(axis=1)

    def learn(self, _, picks, clicks):
        for example, pick, click, own in zip(
            self.examples, picks, clicks, self.chances, strict=True
        ):
            example[1 + pick] = f"0:{-int(click)}:{own[pick]} {example[1 + pick]}"
            self.model.learn(example)


def _codes(frame):
    return frame.with_columns(pl.selectors.string().rank("dense")).to_numpy().astype(float)


def _words(frame):
    words = []
    for column in frame:
        if column.dtype == pl.String:
            words.append(column.str.replace_all(" ", "_").to_list())
        else:
            logs = column.clip(1).log()
            words.append([f"{column.name}:{z:.3f}" for z in (logs - logs.mean()) / logs.std()])
    return [" ".join(row) for row in zip(*words, strict=True)]
