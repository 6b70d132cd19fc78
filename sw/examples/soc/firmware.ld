OUTPUT_FORMAT(binary)
INCLUDE generated/regions.ld

SECTIONS {
    .text : { *(.start) *(.text* .rodata* .srodata*) } > rom
    /* Nothing copies or clears variables at the start, so the firmware keeps all of its own on the stack. */
    .data : { *(.data* .sdata* .bss* .sbss*) } > sram
    /DISCARD/ : { *(.eh_frame*) }
}
ASSERT(SIZEOF(.data) == 0, "the firmware has static variables, which nothing initialises")
stack_top = ORIGIN(sram) + LENGTH(sram);
