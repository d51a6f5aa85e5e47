"""`fediod keys`: make the server's certificate, or a site's key."""

from pathlib import Path

from omegaconf import DictConfig, ListConfig

from fediod.deployment.keys import Keys


def run(config: DictConfig) -> None:
    keys = Keys(Path(config.out))
    if config.server is None and config.site is None:
        raise ValueError("Give server=HOST, the name by which sites will reach it, or site=NAME.")
    if config.server is not None:
        hosts = config.server if isinstance(config.server, ListConfig) else [config.server]
        keys.make_server([str(host) for host in hosts])
        print(f"Keep {keys.server_key} secret. Give {keys.certificate} to every site.")
    if config.site is not None:
        public = keys.make_site(config.site)
        print(f"Keep {keys.site_key(config.site)} secret. Give {public} to the server.")
