"""What identifies an export: the comment that opens its Verilog, and its FuseSoC core file."""

import json
from importlib.metadata import version

from minimaia_hw.spec.config import Config, hardware_only

from ...device.config_file import FIELDS

_CORE = """CAPI=2:
name: ::minimaia:{version}
description: An AI accelerator with AXI4-Lite registers and an AXI4 port to memory
license: Apache-2.0

filesets:
  rtl:
    files:
      - minimaia.v: {{file_type: verilogSource-2005}}
  waivers:
    files:
      - minimaia.vlt: {{file_type: vlt}}
  testbench:
    files:
      - tb_minimaia.v: {{file_type: verilogSource-2005}}
      - tb_minimaia.hex: {{file_type: user, copyto: tb_minimaia.hex}}
  # For firmware. As C sources, simulators would try to compile them.
  runtime:
    file_type: user
    files:
      - minimaia.h
      - minimaia_runtime.h
      - minimaia_runtime.c
      - minimaia_example.c

targets:
  default:
    filesets: ["tool_verilator ? (waivers)", rtl, runtime]
    toplevel: minimaia
  lint:
    filesets: [waivers, rtl]
    toplevel: minimaia
    flow: lint
    flow_options: {{tool: verilator, verilator_options: [-Wall]}}
  sim:
    filesets: [rtl, testbench]
    toplevel: tb_minimaia
    flow: sim
    flow_options: {{tool: icarus}}
"""


def core_file() -> str:
    return _CORE.format(version=version("minimaia"))


def opening_comment(config: Config) -> str:
    """It leaves out the settings of memory, which do not change the hardware."""
    hardware = hardware_only(config)
    settings = {key: getattr(hardware, name) for key, name in FIELDS.items() if not key.startswith("memory.")}
    lines = [
        "SPDX-License-Identifier: Apache-2.0",
        f"minimaia {version('minimaia')}. `minimaia verilog` writes this file from the configuration:",
        *(f"  {key} = {json.dumps(value)}" for key, value in settings.items()),
    ]
    return "".join(f"// {line}\n" for line in lines) + "\n"
