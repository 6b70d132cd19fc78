"""The compiler's half of a Triton backend. Its binary is the IR's text, which each launch works out."""

from dataclasses import asdict, dataclass, fields
from types import ModuleType
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import BaseBackend, GPUTarget

NAME = "minimaia"
TARGET = GPUTarget(NAME, NAME, 1)
_PASSES = (
    "common.add_inliner",
    "ttir.add_rewrite_tensor_pointer",
    "common.add_canonicalizer",
    "ttir.add_combine",
    "common.add_cse",
    "common.add_symbol_dce",
    "ttir.add_loop_unroll",
)
"""Releases that have no block pointers lack the second."""


@dataclass(frozen=True)
class Options:
    """Triton refuses a launch's keyword unless it is one of these."""

    debug: bool = False
    enable_fp_fusion: bool = True
    sanitize_overflow: bool = True
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4nv", "fp8e5")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "tf32"
    allowed_dot_input_precisions: tuple[str, ...] = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0
    backend_name: str = NAME
    arch: str = NAME
    # The rest tune GPUs, and mean nothing here.
    num_warps: int = 4
    num_ctas: int = 1
    num_stages: int = 3
    warp_size: int = 1
    allow_flush_denorm: Any = None
    enable_reflect_ftz: Any = None
    extern_libs: Any = None
    fpsan_homomorphic_casts: bool = False
    instrumentation_mode: str = ""
    ir_override: Any = None
    kpack: Any = None
    launch_cooperative_grid: bool = False
    launch_pdl: bool = False
    matrix_instr_nonkdim: Any = None
    maxnreg: Any = None
    ptx_options: Any = None
    ptx_version: Any = None
    schedule_hint: Any = None
    waves_per_eu: Any = None

    def __post_init__(self) -> None:
        assert self.num_warps > 0 and self.num_warps.bit_count() == 1, "num_warps must be a power of 2"

    def hash(self) -> str:
        return repr(asdict(self))


class Backend(BaseBackend):  # type: ignore[misc]
    binary_ext = NAME

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target.backend == NAME)

    def hash(self) -> str:
        return " ".join(_PASSES)

    def parse_options(self, options: dict[str, Any]) -> Options:
        return Options(
            **{x.name: options[x.name] for x in fields(Options) if options.get(x.name) is not None}
        )

    def pack_metadata(self, metadata: Any) -> None:
        return None

    def get_codegen_implementation(self, options: Options) -> dict[str, Any]:
        return {"min_dot_size": lambda left, right: (1, 1, 1)}

    def get_module_map(self) -> dict[str, ModuleType]:
        """CUDA's libdevice only names its functions, and the device has them under those names."""
        from triton.language.extra.cuda import libdevice

        return {"triton.language.extra.libdevice": libdevice}

    def load_dialects(self, context: Any) -> None:
        pass

    def add_stages(self, stages: dict[str, Any], options: Options, language: Any = None) -> None:
        stages["ttir"], stages[NAME] = _simplified, _text


def _simplified(module: Any, metadata: dict[str, Any]) -> Any:
    manager = ir.pass_manager(module.context)
    for group, name in (entry.split(".") for entry in _PASSES):
        if add := getattr(getattr(passes, group), name, None):
            add(manager)
    manager.run(module, NAME)
    return module


def _text(module: Any, metadata: dict[str, Any]) -> bytes:
    metadata.update(name=module.get_entry_func_name(), shared=1)
    return str(module).encode()
