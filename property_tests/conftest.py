import os

from hypothesis import HealthCheck, settings

# Seeded and quick. Set SAFE_EXC_EXAMPLES for a long run.
settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("SAFE_EXC_EXAMPLES", "100")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
