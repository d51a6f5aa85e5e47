"""What a run tells its user before it trains."""

import math

from fediod.federation.options import Federation
from fediod.federation.plan import Plan
from fediod.privacy.budget import Budget
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.mechanism import NoPrivacy
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.secure_random import SecureRandom

_DROWNING_RATIO = 3.0


def guarantee_sentence(
    federation: Federation, planned: Guarantee | None, rounds: int, start_is_assumed_public: bool
) -> str:
    privacy = federation.privacy
    if planned is None:
        return "Privacy: none is needed, as the training data is declared public."
    if isinstance(privacy.method, NoPrivacy):
        if federation.is_encrypted:
            return "Privacy: no formal guarantee. Encryption hides each update, but not their sum."
        return "Privacy: no formal guarantee. Clients upload their weights as they are."
    if not privacy.is_sound:
        return (
            f"Privacy: no formal guarantee. {privacy.name} adds noise for a nominal "
            f"epsilon of {privacy.epsilon:g} an upload, but is not differentially private."
        )
    if planned.epsilon is None:
        return (
            "Privacy: no formal guarantee, because the starting weights were trained on private "
            "data without one, or their history is unknown. Start from public weights to get one."
        )
    protected = "training record" if privacy.per_record else "client's whole data"
    multiplier = planned.releases[-1].noise_multiplier
    span = "its one round" if rounds == 1 else f"all {rounds} rounds"
    sentence = (
        f"Privacy: over {span}, each {protected} has differential privacy of epsilon "
        f"{planned.epsilon:.3g} at delta {planned.delta:g}, {_against(federation, planned)} "
        f"({privacy.method.name} noise, multiplier {'around ' * privacy.adapts_noise}"
        f"{multiplier:.3g})."
    )
    if start_is_assumed_public:
        sentence += " This assumes that the starting weights are random or public."
    if planned.repeatable_noise:
        sentence += (
            " Whoever knows noise_seed can remove the noise, and so can whoever sees two runs that "
            "share it: use it for simulation only."
        )
    return sentence


def _against(federation: Federation, planned: Guarantee) -> str:
    if planned.trust != federation.privacy.trust:
        return f"under the {planned.trust} trust of the run that trained the starting weights"
    if planned.trust == "central":
        trusted = "the server and the key holder" if federation.is_encrypted else "the server"
        return f"against anyone but {trusted}, whom the clients trust"
    if planned.trust == "distributed":
        return (
            f"against a server that follows the protocol, together with up to {planned.colluders} "
            "of the clients, as long as it doesn't collude with the key holder"
        )
    return "even against the server and the other clients"


def drowning_warning(release: NoisedSum, budget: Budget, plan: Plan) -> str | None:
    """Compare the noise, averaged over the whole run, with the strongest signal there could be."""
    mechanism, weights, privacy = release.mechanism, release.size, plan.privacy
    spread = float(mechanism.sample(4096, SecureRandom(0)).std()) * budget.even_multiplier
    noises = 1 if release.shares is None else plan.cohort_size / release.shares  # in a round's sum
    noise = spread * math.sqrt(noises / (plan.rounds * budget.exposure.releases_per_turn))
    per_client = plan.sampling_rate * sum(plan.sizes) / len(plan.sizes) if privacy.per_record else 1
    # Spread evenly over the weights, a contribution of norm 1 is this large in each.
    signal = plan.cohort_size * per_client * weights ** (-1 / mechanism.norm)
    if (ratio := noise / signal) < _DROWNING_RATIO:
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
