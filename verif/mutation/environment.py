"""The environment variables by which the run speaks to the simulators that it starts."""

SELECT = "MINIMAIA_MUTANT"
"""The id of the mutant, or 0 for none. The Verilog reads it as the simulation starts."""
BATCH = "MINIMAIA_MUTANTS"
"""A bench's module, and then the ids to run it with."""
VERILOG = "MINIMAIA_MUTATED_VERILOG"
"""The file with the whole chip."""
