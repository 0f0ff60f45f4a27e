# This tells type checkers the names that __init__.py imports only when they are used.
from fleet.errors import ErrorCode as ErrorCode
from fleet.errors import FleetError as FleetError
from fleet.library.fleets import AsyncFleet as AsyncFleet
from fleet.library.fleets import AsyncWorker as AsyncWorker
from fleet.library.fleets import Fleet as Fleet
from fleet.library.fleets import Worker as Worker

__version__: str
