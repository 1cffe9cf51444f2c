"""Simulates ten scikit-learn clients, each with a skewed share of the 8x8 digits that come with it."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier

import sdflmq_pso as fl

x, y = load_digits(return_X_y=True)
x /= 16


def client(site):
    mine = fl.partition(y, parts=site.count, dirichlet=0.5)[site.index]
    test, train = np.split(mine, [len(mine) // 5])
    classifier = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.05)
    # A first call makes the arrays, with a row for every class, also those that this client lacks.
    classifier.partial_fit(x[train], y[train], classes=np.arange(10))
    model = {"coef": classifier.coef_, "intercept": classifier.intercept_}

    def evaluate(model):
        return len(test), {"accuracy": classifier.score(x[test], y[test])}

    with site.join(model=model, evaluate=evaluate) as member:
        for step in member.rounds():
            classifier.set_params(random_state=step.seed).partial_fit(x[train], y[train])
            # An estimator may put new arrays in the place of its old ones.
            model.update(coef=classifier.coef_, intercept=classifier.intercept_)
            step.submit(examples=len(train))


run = fl.run(client=client, clients=10, rounds=20)
print(f"accuracy {run.metrics['accuracy']:.3f}")
