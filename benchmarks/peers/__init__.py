"""The programs that run in the peers' environment, which has no fediod."""
