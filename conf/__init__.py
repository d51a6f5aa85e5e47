"""Hydra's config groups, their typed schemas, and the resolvers that they use."""
