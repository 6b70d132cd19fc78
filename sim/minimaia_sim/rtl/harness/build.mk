# Compiles Verilator's output and the harness into a shared library. Verilator's own makefile refuses
# directories with spaces; here every path is relative, and `include` links to Verilator's headers.
include Vtop_classes.mk

HOT := $(addsuffix .o,$(VM_CLASSES_FAST) $(VM_SUPPORT_FAST)) harness.o
RUNTIME := $(addsuffix .o,$(VM_GLOBAL_FAST) $(VM_GLOBAL_SLOW))
OBJECTS := $(RUNTIME) cold.o $(HOT)
VPATH := include

# Hidden symbols keep the builds of several configurations apart in one process.
FLAGS := -std=gnu++17 -w -pipe -fPIC -fvisibility=hidden -fcf-protection=none -fno-stack-protector \
	-I. -Iinclude -Iinclude/vltstd $(DEFINES) -DVL_USER_FATAL -DVL_TIME_CONTEXT \
	-DVM_COVERAGE=0 -DVM_SC=0 -DVM_TRACE=$(VM_TRACE) -DVM_TRACE_FST=$(VM_TRACE_FST) $(USER_CPPFLAGS)
# ECC takes hundreds of parities a cycle. Other hosts count bits without being asked.
$(HOT): OPTIMISE := -O2 $(if $(filter x86_64-%,$(shell $(CXX) -dumpmachine)),-mpopcnt)
$(RUNTIME): OPTIMISE := -O1
cold.o: OPTIMISE := -O0
ifeq ($(VM_TRACE_FST),1)
LIBRARIES := -lz $(if $(wildcard include/fstcpp),-llz4)
endif

../simulator.so: $(OBJECTS)
	$(CXX) -shared -o $@ $^ $(USER_LDFLAGS) $(LIBRARIES) -pthread -latomic -Wl,--no-undefined

# Code that runs only once shares a compilation, as reading the headers takes most of its time.
cold.cpp:
	printf '#include "%s.cpp"\n' $(VM_CLASSES_SLOW) $(VM_SUPPORT_SLOW) > $@

%.o: %.cpp
	$(CXX) $(OPTIMISE) $(FLAGS) -c -o $@ $<
	@echo $(words $(OBJECTS)) >> progress
