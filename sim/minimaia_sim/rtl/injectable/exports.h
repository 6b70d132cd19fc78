// What an injectable build adds to the functions at the end of harness.cpp.
int64_t mm_add_fault(Simulation* s, const char* scope, const char* name, uint32_t row, uint32_t bit, int effect,
                     int64_t cycle) {
    return guarded(s, [&] { return s->injector.add(scope, name, row, bit, effect, cycle), 0; });
}
void mm_call_at(Simulation* s, int64_t cycle, Injector::Action action) { s->injector.call_at(cycle, action); }
int64_t mm_injector_cycle(Simulation* s) { return s->injector.cycle(); }
const int64_t* mm_working(Simulation* s) { return s->injector.working.data(); }
uint64_t mm_working_count(Simulation* s) { return s->injector.working.size(); }
