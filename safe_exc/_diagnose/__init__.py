"""Say why an object will not travel, and how a copy differs from its original."""

# Reports that the first release pickled hold these names.
from .report import Culprit as Culprit
from .report import Diagnosis as Diagnosis
