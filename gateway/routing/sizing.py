"""How many tokens a request is, from its bytes and from what each model has reported."""

from gateway.core.model import Model
from gateway.core.request import RequestFeatures, RoutingRequest

DEFAULT_BYTES_PER_TOKEN = 4.0
MIN_SAMPLE_BYTES = 1000  # below this a chat template outweighs the text
DOUBT = {False: 0.8, True: 0.9}  # the share of the estimate that must still overflow, by whether it is calibrated


class Sizing:
    """Apart for each tenant, so that one's odd text cannot get another's prompts refused."""

    def __init__(self) -> None:
        self._bytes_per_token: dict[tuple[str, str], float] = {}

    def tokens(self, tenant: str, model: Model, features: RequestFeatures) -> int:
        ratio = self._bytes_per_token.get((tenant, model.name), DEFAULT_BYTES_PER_TOKEN)
        return int(features.text_bytes / ratio) + features.media_tokens + features.held_tokens + 1

    def overflow(self, call: RoutingRequest, model: Model) -> int | None:
        """The estimate, if the input surely does not fit. When in doubt, the provider decides."""
        if model.context is None or call.features.batched or call.features.text_bytes <= model.context:
            return None
        ratio = self._bytes_per_token.get((call.tenant, model.name))
        capacity = model.context * (ratio or DEFAULT_BYTES_PER_TOKEN) / DOUBT[ratio is not None]
        if call.features.text_bytes <= capacity:
            return None
        size = call.features.text_bytes - (max(call.content.padding(), 0) if call.content else 0)
        return int(size / (ratio or DEFAULT_BYTES_PER_TOKEN)) if size > capacity else None

    def learn(self, tenant: str, model: Model, features: RequestFeatures, reported: int) -> None:
        if features.text_bytes < MIN_SAMPLE_BYTES or not reported:
            return
        if (
            features.media_tokens or features.batched or features.previous or features.points_at_items
        ):  # the count is not of its bytes
            return
        sample = min(max(features.text_bytes / reported, 1.0), 12.0)
        before = self._bytes_per_token.get((tenant, model.name), sample)
        # Quick to believe that more fits, and slower to believe that less does.
        self._bytes_per_token[tenant, model.name] = before + (sample - before) * (0.5 if sample > before else 0.2)
