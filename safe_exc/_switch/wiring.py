"""Connect each call in `_util/upcalls` to the function that answers it."""

from .._hooks import registry
from .._model import copying
from .._pickle import embedded, steps
from .._policy.failing_closed import fit_for_log
from .._util import upcalls

upcalls.reduce_synthetic = embedded.reduce_synthetic
upcalls.reduce_placeholder = steps.reduce_placeholder
upcalls.copy = copying.copy_one
upcalls.deep_copy = copying.deep_copy
upcalls.built_extension = embedded.register
upcalls.parcel_arrived = registry.listen_unless_installed
upcalls.fit_for_log = fit_for_log
