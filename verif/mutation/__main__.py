import sys
from importlib import import_module

from .faults import Hooks
from .rewrite import install

hooks = Hooks()
install(hooks)
try:
    import_module(f"{__package__}.run").main(hooks)  # Only now may the hardware be imported.
except KeyboardInterrupt:
    sys.exit(130)
