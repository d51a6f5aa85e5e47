"""The image classifier: its networks, and the fixed features that they can start from."""

from fediod.lightning_modules.classifier.module import Classifier

__all__ = ["Classifier"]
