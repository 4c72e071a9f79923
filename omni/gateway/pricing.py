"""What a model call costs. The rates are genai-prices', kept on disk since loading that package is slow."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from omni.core.folders import cache_folder
from omni.core.llm import Usage, vendor_of
from omni.core.model import digest
from omni.core.plan import Price

type Rates = dict[str, list[tuple[int, float]]]
"""For each of genai-prices' units, its rates in order, each with the count of input tokens above which it applies."""

_NEVER = "9999"
"""A day, as text, that is after every other."""
_USUAL_TIERS = ("default", "standard", "auto")


class Seller(NamedTuple):
    """Who bills for a model's calls. The same model costs more at one host than at another."""

    host: str = ""
    """The endpoint's URL, or genai-prices' name for a cloud. Empty where it is not known."""
    model: str = ""
    """The host's name for the model, where that is not the plan's."""


ANYONE = Seller()


def known(model: str, prices: Mapping[str, Price], seller: Seller = ANYONE) -> bool:
    """Whether a model has a price, in the project's `prices` or in genai-prices."""
    model = model.removesuffix("[1m]")
    return model in prices or bool(_rates(model, seller))


def warm(model: str, seller: Seller = ANYONE) -> None:
    """Looks a model up ahead of its first call, which is slow the first time on a machine."""
    _rates(model, seller)


def cost(
    model: str,
    usage: Usage,
    prices: Mapping[str, Price],
    hour_writes: int = 0,
    tier: str = "",
    longest_input: int = 0,
    seller: Seller = ANYONE,
) -> float | None:
    """Dollars, or None where the price is unknown.

    `hour_writes` are those of the cache writes that last an hour, and `tier` is the service tier or speed. Where
    `usage` adds up several steps, `longest_input` is that of the longest, which decides on a long-context rate.
    """
    if model in prices:
        rate = {f"{name}_mtok": value for name, value in prices[model] if value is not None}
    else:
        rates = _rates(model, seller, "" if tier in _USUAL_TIERS else tier)
        if not rates:
            return None
        rate = {unit: _rate_for(longest_input or usage.input_tokens, steps) for unit, steps in rates.items()}

    input_rate = rate["input_mtok"]
    write_rate = rate.get("cache_write_mtok", input_rate)
    uncached = max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0)
    hour_writes = min(hour_writes, usage.cache_write_tokens)
    per_million = (
        uncached * input_rate
        + usage.cache_read_tokens * rate.get("cache_read_mtok", input_rate)
        + (usage.cache_write_tokens - hour_writes) * write_rate
        + hour_writes * rate.get("cache_write_1h_mtok", write_rate)
        + usage.output_tokens * rate["output_mtok"]
    )
    return round(float(per_million) / 1e6, 10)


def _rate_for(input_tokens: int, steps: list[tuple[int, float]]) -> float:
    """Some models cost more once the input is long."""
    reached = [rate for above, rate in steps if input_tokens > above]
    return reached[-1]


def _rates(model: str, seller: Seller, tier: str = "") -> Rates:
    now = datetime.now(UTC)
    # Some prices go by the time of day, and change on the half hour.
    half_hour = now.replace(minute=now.minute // 30 * 30, second=0, microsecond=0)
    return _rates_at(model, seller, tier, half_hour)


@cache
def _rates_at(model: str, seller: Seller, tier: str, now: datetime) -> Rates:
    path = _cache_file(model, seller, tier)
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads(path.read_bytes())
        if now.isoformat() < kept["until"]:
            return dict(kept["rates"])

    rates, until = _look_up(model, seller, tier, now)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"model": model, "rates": rates, "until": until}))
    return rates


def _cache_file(model: str, seller: Seller, tier: str) -> Path:
    """Its name changes when genai-prices' data does."""
    package = find_spec("genai_prices")
    assert package and package.origin
    data = Path(package.origin).with_name("data.py").stat()

    name = digest([model, seller, tier, data.st_size, data.st_mtime_ns])[-32:]
    return cache_folder() / "prices" / f"{name}.json"


def _look_up(model: str, seller: Seller, tier: str, now: datetime) -> tuple[Rates, str]:
    """The rates, empty where there are none, and the day on which they next change."""
    import genai_prices  # The cache on disk is there to avoid this import.

    context: Any = {"service_tier": tier or "default", "speed": tier}
    for name, provider in _listings(model, seller):
        with suppress(LookupError):
            found = genai_prices.calc_price(
                genai_prices.Usage(), name, genai_request_timestamp=now, price_context=context, **provider
            )
            return _read_rates(found.model_price), _next_change(found.model.prices, now)
    return {}, _NEVER


def _listings(model: str, seller: Seller) -> list[tuple[str, dict[str, Any]]]:
    """Where a price may be listed, the best first: a model's name, and the arguments that choose a provider."""
    names = list(dict.fromkeys([seller.model or model, model, model.rpartition("/")[2]]))
    listings: list[tuple[str, dict[str, Any]]] = []
    if seller.host:
        key = "provider_api_url" if "://" in seller.host else "provider_id"
        listings += [(name, {key: seller.host}) for name in names]

    # Resellers keep close to a maker's list price, but every host sets its own for open weights.
    has_open_weights = "gpt-oss" in model or not vendor_of(model)
    if has_open_weights and _is_listed_host(seller.host):
        return listings
    if "gpt-oss" not in model:
        listings += [(name, {}) for name in names]
    return [*listings, (model, {"provider_id": "aws"})]


def _is_listed_host(host: str) -> bool:
    from genai_prices.data import providers

    return any(host == provider.id or re.match(provider.api_pattern, host) for provider in providers)


def _read_rates(model_price: Any) -> Rates:
    """Empty unless both input and output have a price."""
    rates: Rates = {}
    for unit, price in vars(model_price).items():
        if not price or unit.startswith("_"):
            continue
        base = getattr(price, "base", price)
        rates[unit] = [(-1, float(base))]
        for step in getattr(price, "tiers", ()):
            rates[unit].append((step.start, float(step.price)))

    if "input_mtok" in rates and "output_mtok" in rates:
        return rates
    return {}


def _next_change(periods: Any, now: datetime) -> str:
    """The next day on which another price begins. One that goes by the time of day gives "", and so is not kept."""
    if not isinstance(periods, list):
        return _NEVER

    changes = [_NEVER]
    for period in periods:
        if period.constraint:
            day = str(getattr(period.constraint, "start_date", ""))
            if not day or day > now.isoformat():
                changes.append(day)
    return min(changes)
