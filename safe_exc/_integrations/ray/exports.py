"""A Ray worker never imports a task's module, so the task's own pickle switches us on.

We put a preamble into that pickle, just after its protocol number. The preamble starts with a
header, which the unpickler pushes and pops again, and which tells us later what to replace.
"""

import copy
import pickle
import struct
import weakref
from typing import Any

from ..._installed import INSTALLED, complete_policy
from ..._pickle.fallback import load_if_possible
from ..._switch.children import step_for_workers
from ...integrations import Patch, hook
from .._shared import loaded
from .._unsent import move_culprits

# After these bytes come the time of the policy, the size of the opcodes, and a POP.
_START = pickle.SHORT_BINBYTES + b"\x18safe_exc"
_HEADER = struct.Struct(f"<{len(_START)}sqqc")
# The time of a pickle that has no preamble. It is older than any policy.
_NEVER = -1


def _read_header(data: bytes) -> tuple[int, int]:
    """The time of the policy in a pickle, and where the pickle's own opcodes start."""
    if not data.startswith(_START, 2):
        return _NEVER, 2
    _, time, size, _ = _HEADER.unpack_from(data, 2)
    return time, 2 + _HEADER.size + size


def _with_preamble(data: bytes) -> bytes:
    """The opcodes install us with this process's policy. If they fail, they do nothing."""
    complete_policy()
    time = INSTALLED.policy_time
    opcodes = load_if_possible(step_for_workers(loaded("ray.cloudpickle").dumps))
    header = _HEADER.pack(_START, time, len(opcodes) + 1, pickle.POP)
    return b"".join((data[:2], header, opcodes, pickle.POP, data[_read_header(data)[1] :]))


def _is_out_of_date(data: bytes) -> bool:
    return _read_header(data)[0] < INSTALLED.policy_time


def current_worker() -> Any:
    return loaded("ray._private.worker").global_worker


@hook("ray", "ray.remote_function")
@hook("ray", "ray._private.function_manager")
@hook("ray.serve", "ray.serve._private.config")
def install_in_workers(module: Any, patch: Patch) -> None:
    def pickle_dumps(original: Any, *args: Any, **kwargs: Any) -> bytes:
        try:
            data = original(*args, **kwargs)
        except TypeError as error:  # Ray's own, with a long report of its own.
            move_culprits(error.__cause__, error)
            raise
        return _with_preamble(data)

    patch.around(module, "pickle_dumps", pickle_dumps, "obj")


# Ray pickles a task or an actor's class once, at its first call. For an ``install()`` or a policy
# that comes later, we export those same bytes again with a new preamble. Pickling again would send
# the values that the task's globals have now, which bare Ray never does.


@hook("ray", "ray.remote_function")
def keep_tasks_up_to_date(module: Any, patch: Patch) -> None:
    def remote(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        exported_for, worker = self._last_export_cluster_and_job, current_worker()
        is_exported = worker.connected and exported_for == worker.current_cluster_and_job
        if is_exported and _is_out_of_date(self._pickled_function):
            # A worker keeps each function that it has loaded, so this one needs a new identity.
            identity = loaded("uuid").uuid5(self._uuid, str(INSTALLED.policy_time))
            again = copy.copy(self)
            again._pickled_function = _with_preamble(self._pickled_function)
            describe = module.PythonFunctionDescriptor.from_function
            again._function_descriptor = describe(self._function, identity)
            worker.function_actor_manager.export(again)
            # Only now, since another thread may submit the task at any moment.
            self._function_descriptor = again._function_descriptor
            self._pickled_function = again._pickled_function
        return original(self, *args, **kwargs)

    patch.around(module.RemoteFunction, "_remote", remote, "self")


@hook("ray", "ray.actor")
def keep_actors_up_to_date(module: Any, patch: Patch) -> None:
    """Each new actor reads its class from the cluster's table, so we change it there."""
    # For each class, the time of the policy that we last saw in the table.
    checked: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()

    def remote(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        meta, worker, time = self.__ray_metadata__, current_worker(), INSTALLED.policy_time
        exported_for = meta.last_export_cluster_and_job
        is_exported = worker.connected and exported_for == worker.current_cluster_and_job
        if is_exported and checked.get(meta) != time:
            _update_class(worker, meta.actor_creation_function_descriptor.function_id.binary())
            checked[meta] = time
        return original(self, *args, **kwargs)

    patch.around(module.ActorClass, "_remote", remote, "self")


def _update_class(worker: Any, class_id: bytes) -> None:
    manager = loaded("ray._private.function_manager")
    key = manager.make_function_table_key(b"ActorClass", worker.current_job_id, class_id)
    table = manager.KV_NAMESPACE_FUNCTION_TABLE
    stored = worker.gcs_client.internal_kv_get(key, table)  # None if workers import the class.
    entry = stored and pickle.loads(stored)
    if entry and _is_out_of_date(entry["class"]):
        entry["class"] = _with_preamble(entry["class"])
        worker.gcs_client.internal_kv_put(key, pickle.dumps(entry), True, table)


@hook("ray.util.client", "ray.util.client.worker")
def install_in_the_server(module: Any, patch: Patch) -> None:
    """A client's tasks are pickled again by a server, so it is the server that we install in."""
    # By client: the time of the policy that its server has been sent.
    sent: dict[str, int] = {}

    def dumps_from_client(
        original: Any, obj: Any, client_id: str, *args: Any, **kwargs: Any
    ) -> Any:
        data, time = original(obj, client_id, *args, **kwargs), INSTALLED.policy_time
        if sent.get(client_id) != time:
            data = _with_preamble(data)
            sent[client_id] = time
        return data

    patch.around(module, "dumps_from_client", dumps_from_client, "obj", "client_id")
