"""One trial of a built-in LSTM task, with all its clients trained as one stack of matrices.

The data, first weights, batches, Adam and scores are the task's own. Only the LSTM's arithmetic is laid out
differently, with the batch innermost, because torch's own kernel spends most of its time on overhead at these
sizes. tests/tuning/test_tasks.py holds it against a run over MQTT.
"""

from dataclasses import replace

import numpy as np
import torch

from sdflmq_pso.metrics import figures, pool
from sdflmq_pso.tasks.learners.examples import batches, generator
from sdflmq_pso.tasks.learners.torch_learner import adam

aten = torch.ops.aten


class Layer(torch.autograd.Function):
    """Inputs are (time, client, feature, batch), and the gates' rows are ordered i, f, o, g."""

    @staticmethod
    def forward(ctx, inputs, weight):
        steps, clients, features, batch = inputs.shape
        n = weight.shape[1] // 4
        joined = inputs.new_empty(steps + 1, clients, features + n + 1, batch)
        joined[:-1, :, :features], joined[0, :, features:], joined[:, :, -1] = inputs, 0, 1
        cell, kept = inputs.new_zeros(clients, n, batch), []
        for now, state in zip(joined, joined[1:, :, features:-1], strict=False):
            # tanh(x) = 2 sigmoid(2x) - 1, and the caller has doubled g's rows: one sigmoid serves all gates.
            gates = torch.bmm(weight, now).sigmoid_()
            i, f, o, half = gates.chunk(4, 1)
            g = (half + half).sub_(1)
            before, cell = cell, (f * cell).addcmul_(i, g)
            squashed = (cell + cell).sigmoid_().mul_(2).sub_(1)
            torch.mul(o, squashed, out=state)
            kept.append((now, gates, i, f, o, g, before, squashed))
        ctx.kept, ctx.weight, ctx.features = kept, weight.detach(), features
        return joined[1:, :, features:-1].clone()

    @staticmethod
    def backward(ctx, from_above):
        features, change = ctx.features, torch.zeros_like(ctx.weight)
        back = ctx.weight[:, :, :-1].mT.contiguous()
        state = cell = torch.zeros_like(from_above[0])
        inner, below = torch.empty_like(ctx.kept[0][1]), []
        di, df, do, dg = inner.chunk(4, 1)
        for step in reversed(range(len(ctx.kept))):
            now, gates, i, f, o, g, before, squashed = ctx.kept.pop()
            state = state + from_above[step]
            cell = aten.tanh_backward(state * o, squashed).add_(cell)
            torch.mul(cell, g, out=di)
            torch.mul(cell, before, out=df)
            torch.mul(state, squashed, out=do)
            torch.mul(cell, i, out=dg).mul_(2)
            outer = aten.sigmoid_backward(inner, gates)
            change.baddbmm_(outer, now.mT)
            both = torch.bmm(back, outer)
            state = both[:, features:]
            below.append(both[:, :features])
            cell.mul_(f)
        return torch.stack(below[::-1]), change


def outputs(weights, windows, pooled):
    """From (client, batch, time, feature) to (client, batch, output)."""
    values = torch.from_numpy(windows).permute(2, 0, 3, 1)
    *lstm, head, bias = weights
    for at in range(0, len(lstm), 4):
        entry, loop, first, second = lstm[at : at + 4]
        i, f, g, o = torch.cat([entry, loop, (first + second)[..., None]], 2).chunk(4, 1)
        values = Layer.apply(values, torch.cat([i, f, o, 2 * g], 1))
    return torch.baddbmm(bias[..., None], head, values.mean(0) if pooled else values[-1]).mT


class Trial:
    """The learners must have equally many training windows. `central` trains one model on all of them."""

    def __init__(self, learners, pooled, central=False):
        self.learners, self.pooled = learners, pooled
        self.sets = [learner.data.train for learner in learners]
        if len({len(own) for own in self.sets}) > 1:
            raise ValueError("the clients differ in their number of training windows")
        if central:
            inputs, targets = map(
                np.concatenate, zip(*(s.batch(slice(None)) for s in self.sets), strict=True)
            )
            rows = np.arange(len(targets))
            self.sets = [replace(self.sets[0], inputs=inputs, targets=targets, rows=rows, lags=0)]
        self.weights = [
            torch.stack([weight.detach()] * len(self.sets)).requires_grad_()
            for weight in learners[0].model.parameters()
        ]

    def train(self, round):
        params, seed = self.learners[0].params, self.learners[0].seed
        update = adam(self.weights, params.rate(round))
        streams = [
            batches(own, params, generator(learner.name, seed, round))
            for own, learner in zip(self.sets, self.learners, strict=False)
        ]
        for batch in zip(*streams, strict=True):
            inputs, targets = map(np.stack, zip(*batch, strict=True))
            predicted, truth = outputs(self.weights, inputs, self.pooled), torch.from_numpy(targets)
            if truth.is_floating_point():
                loss = torch.nn.functional.mse_loss(predicted[..., 0], truth)
            else:
                loss = torch.nn.functional.cross_entropy(predicted.mT, truth.long())
            gradients = torch.autograd.grad(loss * len(self.sets), self.weights)
            with torch.no_grad():
                update([gradient.contiguous() for gradient in gradients])
        with torch.no_grad():
            for weight in self.weights:
                weight[:] = weight.mean(0)

    def scores(self, split):
        weights, parts = [weight.detach()[:1] for weight in self.weights], []
        for learner in self.learners:
            examples = learner.data.scored(split, learner.params)
            predicted = examples.outputs(lambda x: outputs(weights, x[None], self.pooled)[0].numpy(), 1024)
            parts.append(learner.score(predicted, examples))
        return figures(pool(parts))
