"""The quickstart as a simulation."""

import task

import sdflmq_pso as fl


def client(site):
    model, (train, test) = task.network(), task.load(site.index)
    with site.join(model=model, evaluate=lambda model: task.test(model, test)) as member:
        for step in member.rounds():
            step.submit(examples=task.train(model, train, step.round))


run = fl.run(client=client, clients=task.CLIENTS, rounds=task.ROUNDS)
print(run.metrics["accuracy"])
