"""The same module and data, federated from Python."""

from lightning import Trainer
from spirals import SpiralClassifier, Spirals

from fediod import FederatedStrategy, Privacy

strategy = FederatedStrategy(clients=5, privacy=Privacy("gaussian", epsilon=3))
trainer = Trainer(strategy=strategy, max_epochs=10)  # an epoch is a round
module, data = SpiralClassifier(), Spirals()
trainer.fit(module, data)
trainer.test(module, data)
print(strategy.guarantee)
