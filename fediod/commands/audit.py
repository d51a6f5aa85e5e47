"""`fediod audit`: set the epsilon that an attack proves beside the one that is claimed."""

from dataclasses import asdict
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from fediod.auditing.canaries import Audit, audit
from fediod.privacy.settings import Privacy
from fediod.runs.files import refuse_to_overwrite, write_json
from fediod.wiring import build


def run(config: DictConfig) -> None:
    path = Path(HydraConfig.get().runtime.output_dir, "audit.json")
    refuse_to_overwrite([path])
    privacy = Privacy(**build(config.privacy))
    if privacy.public_data:
        raise ValueError("privacy.public_data protects nothing, so there is nothing to audit.")
    result = audit(
        privacy,
        encryption=config.encryption,
        sampling_rate=config.sampling_rate,
        canaries=config.canaries,
        confidence=config.confidence,
        **config.federation,
    )
    write_json(path, asdict(result) | {"refuted": result.refuted})
    print(f"Claimed:  {_claim(result)}")
    print(f"Found:    epsilon >= {result.lower_bound:.3g}, with {result.confidence:.1%} confidence")
    print(f"Verdict:  {_verdict(result)}")
    print(f"Stored:   {path}")
    if result.refuted:
        raise ValueError(f"The audit refutes the epsilon of {privacy.name}.")


def _claim(result: Audit) -> str:
    if result.guarantee.epsilon is None and result.claimed is not None:
        return f"a nominal epsilon of {result.claimed:g} over all uploads"
    return str(result.guarantee)


def _verdict(result: Audit) -> str:
    if result.claimed is None:
        return "there is no claim to test."
    if result.refuted:
        return "the claim is FALSE."
    if result.ceiling <= result.claimed:
        return (
            f"none: even a perfect attack would show only {result.ceiling:.3g} here. Audit a "
            "smaller privacy.epsilon."
        )
    return "this attack doesn't refute the claim. That is evidence, not proof."
