import os

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# No test may start from what another's job learned, or write to the developer's own recollection.
os.environ["EARPY_RECOLLECTION"] = "off"
