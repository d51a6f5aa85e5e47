"""The detector and the classifier: ordinary LightningModules that know nothing of federation."""
