# The public names. Type checkers and editors read this file, and so does `__init__.py`.

from . import simulation as simulation
from .cli.main import main as main
from .config import Config as Config
from .episodes.rejects import InvalidEpisodes as InvalidEpisodes
from .errors import InputError as InputError
from .in_memory import evaluate as evaluate
from .runs.choose import choose as choose
from .runs.gate import gate as gate
from .runs.loading import load as load
from .runs.merge import merge as merge
from .runs.result import Result as Result
from .transforms.check import CheckSteps as CheckSteps
from .transforms.estimate import Estimates as Estimates
from .transforms.estimate import Overlap as Overlap
from .transforms.estimate import Summarize as Summarize
from .transforms.evaluate import EvaluateLog as EvaluateLog
from .transforms.evaluate import EvaluatePolicies as EvaluatePolicies
from .transforms.fit import FitModels as FitModels
from .transforms.group import GroupEpisodes as GroupEpisodes
from .transforms.join import JoinOutcomes as JoinOutcomes
from .transforms.read import ReadLog as ReadLog
from .transforms.sum import SumEpisodes as SumEpisodes
from .transforms.weigh import WeighSteps as WeighSteps
from .transforms.write import WriteRun as WriteRun
from .version import __version__ as __version__
