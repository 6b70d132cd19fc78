"""Write the board's Verilog: `python -m minimaia_sim.rtl.board.generate CONFIG_AS_JSON FILE`."""

import json
import sys
from pathlib import Path

from minimaia_hw.boards.board import board_verilog
from minimaia_hw.spec.config import Config

if __name__ == "__main__":
    Path(sys.argv[2]).write_text("\n".join(board_verilog(Config(**json.loads(sys.argv[1]))).values()))
