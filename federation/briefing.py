"""What a run tells its user before it trains."""

import math

from fediod.federation.plan import Plan
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.ledger import Ledger
from fediod.privacy.mechanism import Mechanism, NoPrivacy
from fediod.privacy.secure_random import SecureRandom
from fediod.privacy.settings import Privacy

_DROWNING_RATIO = 3.0


def guarantee_sentence(
    privacy: Privacy, planned: Guarantee | None, rounds: int, start_is_assumed_public: bool
) -> str:
    if planned is None:
        return "Privacy: none is needed, as the training data is declared public."
    if isinstance(privacy.method, NoPrivacy):
        return "Privacy: no formal guarantee. Clients upload their weights as they are."
    if not privacy.is_sound:
        return (
            f"Privacy: no formal guarantee. {privacy.method.name} adds noise for a nominal "
            f"epsilon of {privacy.epsilon:g} an upload, but is not differentially private."
        )
    if planned.epsilon is None:
        return (
            "Privacy: no formal guarantee, because the starting weights were trained on private "
            "data without one, or their history is unknown. Start from public weights to get one."
        )
    protected = "training record" if privacy.per_record else "client's whole data"
    sentence = (
        f"Privacy: over all {rounds} rounds, each {protected} has differential privacy of epsilon "
        f"{planned.epsilon:.3g} at delta {planned.delta:g}, even against the server and the other "
        f"clients ({privacy.method.name} noise, multiplier "
        f"{planned.releases[-1].noise_multiplier:.3g})."
    )
    if start_is_assumed_public:
        sentence += " This assumes that the starting weights are random or public."
    if planned.repeatable_noise:
        sentence += (
            " Whoever knows noise_seed can remove the noise, and so can whoever sees two runs that "
            "share it: use it for simulation only."
        )
    return sentence


def drowning_warning(privacy: Privacy, ledger: Ledger, plan: Plan, weights: int) -> str | None:
    """Compare the noise, averaged over the whole run, with the strongest signal there could be."""
    mechanism, exposure, cohort = privacy.method, ledger.exposure, plan.cohort(0)
    assert isinstance(mechanism, Mechanism)
    spread = float(mechanism.sample(4096, SecureRandom(0)).std()) * ledger.noise_multiplier
    releases = len(cohort) * plan.rounds * exposure.releases_per_turn
    per_release = plan.sampling_rate * sum(plan.sizes) / len(plan.sizes) if plan.per_record else 1
    # Spread evenly over the weights, a contribution of norm 1 is this large in each.
    signal = per_release * weights ** (-1 / mechanism.norm)
    ratio = spread / math.sqrt(releases) / signal
    if ratio < _DROWNING_RATIO:
        return None
    remedies = [f"train fewer than these {weights:,} weights", "raise privacy.epsilon"]
    if privacy.per_client:
        remedies.insert(0, "set privacy.unit=record (per-client privacy needs hundreds of clients)")
    if mechanism.norm < 2:
        remedies.insert(0, "use privacy=gaussian")
    return (
        f"The noise will drown the signal: over the run it is {ratio:,.0f} times as strong. "
        f"To learn something, {', or '.join(remedies)}."
    )
