# What the runtime and every unit are built with.

# Initial values are chosen at run time, so one build serves every seed.
VERILATOR_FLAGS := --cc --top-module top -O3 --timescale 1ns/1ns --x-initial unique --x-assign fast \
	-GWORD_BYTES=$(WORD_BYTES) $(if $(WAVES),--trace-fst)
# PORTS lists the numbers of the Ethernet ports.
VERILATOR_FLAGS += $(PORTS:%=-DGMII%)
# Idle engines get no clock, unless waves are to show it or a fault may wake them.
VERILATOR_FLAGS += $(if $(WAVES)$(filter -DINJECTABLE,$(DEFINES)),,-DMINIMAIA_GATE_CLOCKS)
# This pass looks through the inputs of repeated blocks, whose instances then cannot share their code.
VERILATOR_FLAGS += -fno-dfg
# Wide copies as loops, which g++ makes into vector moves.
VERILATOR_FLAGS += --reloop-limit 4
# g++ takes far more than twice as long over a function of twice the size.
VERILATOR_FLAGS += --output-split 60000 --output-split-cfuncs 2000 --output-groups 0
# Lint is for the tests: a warning that a later Verilator adds must not stop a user.
VERILATOR_FLAGS += -Wno-fatal -Wno-lint -Wno-style

# Hidden symbols keep the builds of several configurations apart in one process.
FLAGS := -std=gnu++17 -w -pipe -fPIC -fvisibility=hidden -fcf-protection=none -fno-stack-protector \
	$(DEFINES) -DWORD_BYTES=$(WORD_BYTES) -DPORTS=$(words $(PORTS)) -DVL_USER_FATAL -DVL_TIME_CONTEXT \
	-DVM_COVERAGE=0 -DVM_SC=0 -DVM_TRACE=$(if $(WAVES),1,0) -DVM_TRACE_FST=$(if $(WAVES),1,0) $(USER_CPPFLAGS)
ifdef WAVES
LIBRARIES := -lz $(if $(wildcard include/fstcpp),-llz4)
endif
