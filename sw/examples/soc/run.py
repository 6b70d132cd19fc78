"""Build the SoC and its firmware in a directory, and simulate BERT-tiny on it. `make soc` runs this."""

import argparse
import hashlib
import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from litex.soc.integration import export
from soc import make_soc

import minimaia as mm
from minimaia_sim.rtl.process import Job
from minimaia_sim.rtl.toolchain import build_cache, verilator

HERE = Path(__file__).resolve().parent
ZIG = sys.executable, "-m", "ziglang"
VERILATE = (
    *("--cc", "--exe", "--build", "-j", "2", "-O3", "--top-module", "soc", "--timescale", "1ns/1ns"),
    *("--output-split-cfuncs", "2000", "-Wno-fatal", "-Wno-lint", "-Wno-style"),
    # Verilator's makefile would refuse a directory with a space, although every path here is relative.
    *("-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0 CURDIR=."),
)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def write_soc(folder: Path, dram: bytes) -> None:
    """Write the SoC's Verilog, with its firmware and its DRAM in the files that it reads at the start."""
    say("Making the SoC with LiteX")
    logging.disable(logging.INFO)
    soc = make_soc(np.frombuffer(dram + bytes(-len(dram) % 4), "<u4").tolist())
    soc.finalize()
    generated = {
        "csr.h": export.get_csr_header(soc.csr_regions, soc.constants, with_access_functions=False),
        "soc.h": export.get_soc_header(soc.constants, with_access_functions=False),
        "mem.h": export.get_mem_header(soc.mem_regions),
        "regions.ld": export.get_linker_regions(soc.mem_regions),
    }
    (folder / "generated").mkdir(exist_ok=True)
    for name, text in generated.items():
        (folder / "generated" / name).write_text(text)
    soc.init_rom("rom", np.frombuffer(firmware(folder), "<u4").tolist(), auto_size=False)

    fragment = soc.get_fragment()
    soc.platform.finalize(fragment)
    verilog = soc.platform.get_verilog(fragment, name="soc", regular_comb=False)
    for name, text in {"soc.v": verilog.main_source, **verilog.data_files}.items():
        (folder / name).write_text(text)
    for source, *_ in soc.platform.sources:
        shutil.copy(source, folder)


def firmware(folder: Path) -> bytes:
    flags = "-target", "riscv32-freestanding", "-mcpu=generic_rv32+m", "-std=gnu99", "-O2", "-I.", "-Iexport"
    with Job("Compiling the firmware", folder) as job:
        for source in (HERE / "firmware.c", Path("export/minimaia_runtime.c")):
            job.run(source.name, [*ZIG, "cc", *flags, "-c", source, "-o", f"{source.stem}.o"], share=0.4)
        objects = "firmware.o", "minimaia_runtime.o"
        job.run("Linking", [*ZIG, "ld.lld", "-T", HERE / "firmware.ld", *objects, "-o", "rom.bin"], share=0.2)
    rom = (folder / "rom.bin").read_bytes()
    return rom + bytes(-len(rom) % 4)


def build_simulator(folder: Path) -> None:
    """It is kept in minimaia's cache, and serves any firmware and any contents of the DRAM."""
    shutil.copy(HERE / "main.cpp", folder)
    tools, sources = verilator(), ("soc.v", "VexRiscv.v", "export/minimaia.v", "main.cpp")
    # LiteX's comments hold the date.
    texts = [re.sub(r"//.*", "", (folder / name).read_text()) for name in sources]
    key = hashlib.sha256(repr((tools.version, tools.compiler, VERILATE, texts)).encode()).hexdigest()

    def build(entry: Path) -> None:
        with Job("Building the simulator, once for this Verilog", folder, tools.environment) as job:
            job.run("Verilator", [tools.executable, *VERILATE, *sources], share=1)
        shutil.copy(folder / "obj_dir" / "Vsoc", entry)

    with build_cache().get(f"soc-{key[:24]}", build) as entry:
        shutil.copy(entry.path / "Vsoc", folder)


def simulate(folder: Path, dram: bytes) -> int:
    """Returns 0 if the firmware passes, or else 1."""
    say("Exporting the chip")
    command = sys.executable, "-m", "minimaia", "verilog", "--config", "fpga", "-o", str(folder / "export")
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    write_soc(folder, dram)
    build_simulator(folder)
    say("Simulating. The firmware prints:")
    return int(subprocess.run(["./Vsoc"], cwd=folder).returncode != 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    say("Saving BERT-tiny from PyTorch, and running it on the golden model")
    from bert import dram_image  # PyTorch is slow to import.

    try:
        dram = dram_image(folder / "bert.program")
        (folder / "dram.bin").write_bytes(dram)
        return simulate(folder, dram)
    except (mm.ToolchainError, OSError) as error:
        say(f"error: {error}")
        return 2


if __name__ == "__main__":
    sys.exit(main())
