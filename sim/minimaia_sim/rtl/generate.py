"""Write the chip's Verilog for simulation: `python -m minimaia_sim.rtl.generate CONFIG_AS_JSON FILE`.

This runs as a process of its own, so that it reads the sources that the cache's key was taken from,
whatever its parent imported earlier.
"""

import json
import re
import sys
from pathlib import Path

from minimaia_hw.spec.config import Config

_NAME = r"(\\\S+ |[\w$]+)"
_MODULE = re.compile(r"^module .*?^endmodule", re.MULTILINE | re.DOTALL)
_REGISTER = re.compile(rf"^( *reg (?:signed )?(?:\[\d+:\d+\] )?{_NAME}) *= [^;]+;", re.MULTILINE)
_MEMORY_WRITE = re.compile(rf"^ *{_NAME}\[.*\] <= ", re.MULTILINE)
_MEMORY_WORD = re.compile(rf"^ *{_NAME}\[\d+\] = [^;]+;\n", re.MULTILINE)
_INITIAL = re.compile(r"^ *initial begin\n.*?^ *end\n", re.MULTILINE | re.DOTALL)


def without_initial_values(verilog: str) -> str:
    """Yosys's Verilog with power-on values left only in ROMs, so that the simulator can choose the rest."""

    def strip_module(module: re.Match[str]) -> str:
        written = set(_MEMORY_WRITE.findall(module[0]))

        def strip_block(block: re.Match[str]) -> str:
            return _MEMORY_WORD.sub(lambda word: "" if word[1] in written else word[0], block[0])

        return _INITIAL.sub(strip_block, _REGISTER.sub(r"\1;", module[0]))

    return _MODULE.sub(strip_module, verilog)


if __name__ == "__main__":
    from minimaia_hw.export import chip_verilog

    Path(sys.argv[2]).write_text(without_initial_values(chip_verilog(Config(**json.loads(sys.argv[1])))))
