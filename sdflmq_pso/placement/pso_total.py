from sdflmq_pso.placement.baselines import Random


class PsoTotal(Random):
    pass
