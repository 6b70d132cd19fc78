"""What was built against a released export works with today's."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from minimaia_sim.rtl.toolchain import verilator
from verif.chip import icarus
from verif.chip.test_export import export, run

RELEASED = Path(__file__).parent / "bed77fd"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export(tmp_path_factory.mktemp("export"), "fpga")


def test_each_name_of_the_released_header_keeps_its_value(exported, tmp_path):
    released = (RELEASED / "minimaia.h").read_text()
    uses = []
    for name, parameters in re.findall(r"^#define (\w+)(\(.*?\))? ", released, re.M):
        arguments = ", ".join(map(str, (3, 2)[: parameters.count(",") + 1]))
        uses.append(f"{name}({arguments})" if parameters else name)
    assert len(uses) == released.count("#define") - 1  # The include guard has no value.
    prints = "".join(f'printf("{use}=%lld\\n", (long long){use});\n' for use in uses)
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include <minimaia.h>
        int main(void) {{
            {prints}
            uint8_t command[MINIMAIA_COMMAND_BYTES] = {{0}};
            minimaia_set(command, 3, 9, 0x105);
            minimaia_seal(command);
            for (int i = 0; i < MINIMAIA_COMMAND_BYTES; i++) printf("byte %d=%d\\n", i, command[i]);
        }}""")

    def values(directory):
        run(tmp_path, "g++", "-x", "c", "-Werror", "-I", directory, "main.c", "-o", "main")
        lines = (line.split("=") for line in run(tmp_path, "./main").splitlines())
        return {name: int(value) for name, value in lines}

    then, now = values(RELEASED), values(exported)
    assert now.pop("MINIMAIA_VERSION") >= then.pop("MINIMAIA_VERSION")
    assert now == then


def test_the_released_testbench_passes(exported, tmp_path, monkeypatch):
    icarus.put_on_path(monkeypatch)
    folder = shutil.copytree(exported, tmp_path / "copy")
    for name in ("tb_minimaia.v", "tb_minimaia.hex"):
        shutil.copyfile(RELEASED / name, folder / name)
    run(folder, "iverilog", "-g2005", "-o", "tb", "tb_minimaia.v", "-f", "minimaia.f")
    assert run(folder, "vvp", "tb").startswith("PASS")


def test_verilator_lets_a_design_leave_out_the_newer_ports_and_no_others(exported, tmp_path):
    def lint(bench):
        (tmp_path / "tb_minimaia.v").write_text(bench)
        command = ["verilator", "--lint-only", "--timing", "tb_minimaia.v", exported / "minimaia.v"]
        environment = os.environ | verilator().environment
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        return done.returncode, re.findall(r"missing pin: '(\w+)'", done.stderr)

    released = (RELEASED / "tb_minimaia.v").read_text()
    assert lint(released) == (0, [])
    assert lint(released.replace(".m_axi_awid(), ", "")) == (1, ["m_axi_awid"])
