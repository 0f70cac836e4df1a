import os

import hypothesis
import jax
import jax.export  # jax 0.7 does not import it by itself.
import pytest

# Compiling is most of the tests' time, and XLA's older code generator takes half as long. Later
# versions have dropped it.
if jax.__version__.startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
jax.config.update("jax_num_cpu_devices", 8)

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    """Each holds memory maps, and Linux ends a process that has more than 65,530."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    # Not `jax.enable_x64`, which jax 0.7 lacks.
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.fixture(scope="session")
def _compile_events():
    """One listener for all tests, since jax 0.7 cannot remove one."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return events


@pytest.fixture
def compilations(_compile_events):
    """A list that gains an entry whenever XLA compiles something."""
    _compile_events.clear()
    return _compile_events


@pytest.fixture
def orbax_round_trip(tmp_path):
    import orbax.checkpoint as ocp

    def round_trip(tree, template):
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(tmp_path / "checkpoint", tree)
            checkpointer.wait_until_finished()
            return checkpointer.restore(tmp_path / "checkpoint", template)

    return round_trip
