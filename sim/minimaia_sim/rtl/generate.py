"""Write the chip's Verilog for simulation: `python -m minimaia_sim.rtl.generate CONFIG_AS_JSON FILE`.

This runs as a process of its own, so that it reads the sources that the cache's key was taken from,
whatever its parent imported earlier.
"""

import json
import sys
from pathlib import Path

from minimaia_hw.export import chip_verilog
from minimaia_hw.spec.config import Config

if __name__ == "__main__":
    Path(sys.argv[2]).write_text(chip_verilog(Config(**json.loads(sys.argv[1])), initial_values=False))
