"""The few calls that go from a lower layer to a higher one. `_switch/wiring` connects them.

Imports point only downwards. But Python calls ``__reduce__`` and ``__copy__`` on the model's
classes, and those need a codec; and any layer can swallow an error, whose log needs the policy.
"""

from collections.abc import Callable
from typing import Any

# The methods of `Synthetic` and `Placeholder`.
reduce_synthetic: Callable[[Any], Any]
reduce_placeholder: Callable[[Any], Any]
copy: Callable[[Any], Any]
deep_copy: Callable[[Any, dict[int, Any]], Any]

# We have built an instance of an extension type.
built_extension: Callable[[BaseException], None]
# A failure has come from an engine, which makes this process a caller.
parcel_arrived: Callable[[], None]
# A copy of a swallowed error, with only what the policies in force let into a log.
fit_for_log: Callable[[BaseException], BaseException]
