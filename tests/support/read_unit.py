"""Prints some of a unit's properties as JSON, as pystemd reads them. It runs under the system's own Python."""

import json
import sys

from pystemd.dbuslib import DBus
from pystemd.systemd1 import Unit

with DBus(user_mode=True) as bus:
    unit = Unit(sys.argv[1].encode(), bus=bus, _autoload=True)
    interfaces = (unit.Unit, getattr(unit, sys.argv[1].rpartition(".")[2].title()))
    found = {name: getattr(each, name) for each in interfaces for name in sys.argv[2:] if name in each.properties}
    print(json.dumps(found, default=bytes.decode))
