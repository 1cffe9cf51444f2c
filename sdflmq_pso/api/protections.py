"""What a run's privacy settings protect, and which changes would weaken that."""

from fnmatch import fnmatchcase
from typing import Any

from sdflmq_pso.settings.run import PrivacySettings


def readers(settings: PrivacySettings) -> str:
    """Who can read one client's update."""
    if settings.masked:
        return "nobody, as masks show the coordinator only sums"
    aggregators = f"the aggregators ({', '.join(settings.aggregators or ['any client may be one'])})"
    if settings.seal:
        return f"{aggregators} and the coordinator, but not the broker; --mask hides it from all"
    return f"the broker, {aggregators} and the coordinator; --mask hides it from all"


def weakens(name: str, old: Any, new: Any) -> bool:
    """Whether this change of a setting takes protection away. A higher `epsilon` is how a run goes on."""
    if name not in PrivacySettings.model_fields or not old:
        return False
    if not new:
        return True
    if name == "aggregators":
        return not all(any(_includes(wide, pattern) for wide in old) for pattern in new)
    return name in ("clip", "max_examples") and new > old


def _includes(wide: str, pattern: str) -> bool:
    """True only if `wide` surely matches every name that `pattern` does."""
    comparable = not set(pattern) & set("*?[") or not ("[" in pattern or set(wide) & set("?["))
    return pattern == wide or (comparable and fnmatchcase(pattern, wide))
