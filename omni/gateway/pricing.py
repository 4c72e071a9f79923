"""What a model call costs. The rates are genai-prices', kept on disk since loading that package is slow."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from omni.core.llm import Usage
from omni.core.model import digest
from omni.core.plan import Price

type Rates = dict[str, list[tuple[int, float]]]
"""For each of genai-prices' units, its rates in order, each with the count of input tokens above which it applies."""


def known(model: str, prices: Mapping[str, Price]) -> bool:
    return (model := model.removesuffix("[1m]")) in prices or bool(_rates(model))


def warm(model: str) -> None:
    """Looks a model up ahead of its first call, which is slow the first time on a machine."""
    _rates(model)


def cost(model: str, usage: Usage, prices: Mapping[str, Price], hour_writes: int = 0, tier: str = "") -> float | None:
    """Dollars, or None where the price is unknown.

    `hour_writes` are those of the cache writes that last an hour, and `tier` is the service tier or speed.
    """
    if model in prices:
        rate = {f"{name}_mtok": value for name, value in prices[model] if value is not None}
    elif rates := _rates(model, "" if tier in ("default", "standard", "auto") else tier):
        rate = {unit: [r for above, r in tiers if usage.input_tokens > above][-1] for unit, tiers in rates.items()}
    else:
        return None
    plain, hour_writes = rate["input_mtok"], min(hour_writes, usage.cache_write_tokens)
    write = rate.get("cache_write_mtok", plain)
    per_million = (
        max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0) * plain
        + usage.cache_read_tokens * rate.get("cache_read_mtok", plain)
        + (usage.cache_write_tokens - hour_writes) * write
        + hour_writes * rate.get("cache_write_1h_mtok", write)
        + usage.output_tokens * rate["output_mtok"]
    )
    return round(float(per_million) / 1e6, 10)


def _rates(model: str, tier: str = "") -> Rates:
    now = datetime.now(UTC)
    return _rates_at(model, tier, now.replace(minute=now.minute // 30 * 30, second=0, microsecond=0))


@cache
def _rates_at(model: str, tier: str, now: datetime) -> Rates:
    package = find_spec("genai_prices")
    data = Path(package.origin if package and package.origin else "").with_name("data.py").stat()
    name = digest([model, tier, data.st_size, data.st_mtime_ns])[-32:]
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "omni" / "prices" / f"{name}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads(path.read_bytes())
        if now.isoformat() < kept["until"]:
            return dict(kept["rates"])
    rates, until = _look_up(model, tier, now)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"model": model, "rates": rates, "until": until}))
    return rates


def _look_up(model: str, tier: str, now: datetime) -> tuple[Rates, str]:
    """The rates, empty where there are none, and the day on which they next change."""
    import genai_prices

    context: Any = {"service_tier": tier or "default", "speed": tier}
    for name, provider in ((model, None), (model.rpartition("/")[2], None), (model, "aws")):
        with suppress(LookupError):
            found = genai_prices.calc_price(
                genai_prices.Usage(), name, provider_id=provider, genai_request_timestamp=now, price_context=context
            )
            rates = {unit: _tiers(price) for unit, price in vars(found.model_price).items() if price and unit[0] != "_"}
            periods = found.model.prices if isinstance(found.model.prices, list) else []
            # A price that goes by the time of day has no date, and is not kept.
            starts = [str(getattr(period.constraint, "start_date", "")) for period in periods if period.constraint]
            until = min((day for day in starts if not day or day > now.isoformat()), default="9999")
            return (rates if rates.keys() >= {"input_mtok", "output_mtok"} else {}), until
    return {}, "9999"


def _tiers(price: Any) -> list[tuple[int, float]]:
    above = [(tier.start, float(tier.price)) for tier in getattr(price, "tiers", ())]
    return [(-1, float(getattr(price, "base", price))), *above]
