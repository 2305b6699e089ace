"""Processes that share one job through `jax.distributed`."""

import itertools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax

from nsml.errors import InputError

# A variable that each launcher sets. Open MPI comes first, as it also runs inside Slurm jobs.
_LAUNCHERS = {"OMPI_MCA_orte_hnp_uri": "ompi", "SLURM_STEP_NODELIST": "slurm"}
# A host may be hours behind. One that has died is noticed by JAX's heartbeats instead.
_LONGEST_WAIT_MS = 20 * 24 * 3600 * 1000
_exchanges = itertools.count()


def _alone(message: str) -> list[str]:
    return [message]


@dataclass(frozen=True)
class Hosts:
    """This process's number, of `count`. `exchange` trades its message for those of all."""

    index: int = 0
    count: int = 1
    exchange: Callable[[str], list[str]] = _alone

    def together(self, step: Callable[[], Any]) -> list[Any]:
        """Each host's result of a step, which JSON must hold. If one fails, they all raise."""
        try:
            result = step()
        except Exception as error:
            self.exchange(json.dumps({"error": str(error) or repr(error)}))
            raise
        replies = [json.loads(reply) for reply in self.exchange(json.dumps({"result": result}))]
        for index, reply in enumerate(replies):
            if "error" in reply:
                raise InputError(f"Host {index} failed: {reply['error']}")
        return [reply["result"] for reply in replies]

    def on_first(self, step: Callable[[], Any]) -> Any:
        """`together` for a step that host 0 takes while the others wait."""
        return self.together(step if self.index == 0 else lambda: None)[0]


def current_hosts() -> Hosts:
    """Those of `jax.distributed`, or else this process alone."""
    if not jax.distributed.is_initialized():
        return Hosts()
    return Hosts(jax.process_index(), jax.process_count(), _exchange)


def _exchange(message: str) -> list[str]:
    # The coordinator's key-value store has no public handle. Collectives do, but they time out
    # when a host lags, and need every pair of hosts connected.
    from jax._src.distributed import global_state

    store: Any = global_state.client
    key = f"nsml/{next(_exchanges)}"
    store.key_value_set(f"{key}/{jax.process_index()}", message)
    return [
        store.blocking_key_value_get(f"{key}/{index}", _LONGEST_WAIT_MS)
        for index in range(jax.process_count())
    ]


@contextmanager
def connected(
    coordinator: str | None = None, count: int | None = None, index: int | None = None
) -> Iterator[None]:
    """Run a block under `jax.distributed`, as Slurm or Open MPI say, or else the arguments."""
    options: dict[str, Any]
    if (coordinator, count, index) == (None, None, None):
        launcher = next((name for key, name in _LAUNCHERS.items() if key in os.environ), None)
        if launcher is None:
            raise InputError(
                "This process was started by neither srun nor Open MPI 4's mpirun. Give "
                "--coordinator, --hosts and --host instead."
            )
        options = {"cluster_detection_method": launcher}
    elif coordinator is None or count is None or index is None:
        raise InputError("Give --coordinator, --hosts and --host together.")
    else:
        name, _, port = coordinator.rpartition(":")
        if not (name and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"The coordinator must be ADDRESS:PORT, not {coordinator!r}.")
        if not 0 <= index < count:
            raise InputError(f"--host counts from 0 and must be below --hosts, but is {index}.")
        options = {
            "coordinator_address": coordinator,
            # JAX would listen on every interface.
            "coordinator_bind_address": os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
            "num_processes": count,
            "process_id": index,
            "cluster_detection_method": "deactivate",
        }
    # No array passes between hosts, so they need no more sockets. The preemption service would
    # swallow SIGTERM.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(**options)
    yield
    jax.distributed.shutdown()
